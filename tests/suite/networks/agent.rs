//! TD3's updates.

use super::*;

#[test]
fn td3_updates_match_autograd() {
    const BATCH: usize = 19;
    let model = Task::named("Humanoid-v4").unwrap().compile().unwrap();
    let ((obs, action), bound) = (model.widths, 0.4);
    let settings = td3::Settings {
        seed: 0,
        hidden: vec![21, 35],
        batch_size: BATCH,
        learning_rate: LEARNING_RATE,
        gamma: GAMMA,
        tau: TAU,
        random_steps: 0,
        exploration_noise: 0.1,
        target_noise: 0.9,
        target_noise_clip: 0.95,
        policy_delay: 2,
        precision: Precision::F32,
    };
    let (mut rows, mut replay) = (
        normals(BATCH * (2 * obs + action + 2), &mut stream(0)),
        Replay::new((obs, action), BATCH),
    );
    for (index, row) in rows.chunks_mut(2 * obs + action + 2).enumerate() {
        row[2 * obs + action + 1] = f32::from(index % 3 > 0);
    }
    replay.write(0, &rows);
    let rows = tensor(rows, BATCH);
    let part = |start, width| rows.narrow(1, start, width).unwrap().contiguous().unwrap();
    let (s, pairs, next_s) = (part(0, obs), part(0, obs + action), part(obs + action, obs));
    let (reward, continues) = (part(2 * obs + action, 1), part(2 * obs + action + 1, 1));
    let join = |s: &Tensor, a: &Tensor| Tensor::cat(&[s, a], 1).unwrap();

    for engine in engines() {
        let mut agent = td3::Agent::new(&model, &settings, engine, None).unwrap();
        let states = |agent: &td3::Agent| {
            [&agent.actor, &agent.critics[0], &agent.critics[1]].map(|it| it.state(0).unwrap())
        };
        let starts = states(&agent);
        let mut references = starts.each_ref().map(Reference::new);
        for step in 0..4 {
            agent
                .update(
                    &replay,
                    &(0..BATCH).collect::<Vec<_>>(),
                    step % 2 == 1,
                    &mut stream(step),
                )
                .unwrap();

            let [actor, first, second] = &mut references;
            let noise = (tensor(normals(BATCH * action, &mut stream(step)), BATCH) * (0.9 * bound))
                .unwrap();
            let noise = noise.clamp(-0.95 * bound, 0.95 * bound).unwrap();
            let next_a = ((actor.target(&next_s).tanh().unwrap() * bound).unwrap() + noise)
                .unwrap()
                .clamp(-bound, bound)
                .unwrap();
            let next_q = first
                .target(&join(&next_s, &next_a))
                .minimum(&second.target(&join(&next_s, &next_a)))
                .unwrap();
            let y = (&reward + ((&continues * next_q).unwrap() * GAMMA).unwrap()).unwrap();
            for critic in [&mut *first, second] {
                critic.minimise(&mean_square(&critic.online(&pairs), &y));
            }
            if step % 2 == 1 {
                let a = (actor.online(&s).tanh().unwrap() * bound).unwrap();
                let gradient = actor.minimise(
                    &first
                        .online(&join(&s, &a))
                        .mean_all()
                        .unwrap()
                        .neg()
                        .unwrap(),
                );
                if step == 1 {
                    assert_close(
                        &first_gradient(&states(&agent)[0]),
                        &gradient,
                        1e-3,
                        &format!("the actor on {engine:?}"),
                    );
                }
                references.iter_mut().for_each(Reference::polyak);
            }
        }
        for (index, state) in states(&agent).iter().enumerate() {
            references[index].assert_reached_by(
                state,
                &starts[index],
                &format!("network {index} on {engine:?}"),
            );
        }
    }
}
