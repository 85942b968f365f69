//! Both engines against candle's autograd and candle-nn's Adam, on losses that are written out again here.

mod kernels;

mod agent;

use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use trustbell::algorithms::estimators::{ALL, Td};
use trustbell::algorithms::fit::{Learner, Schedule, Updater};
use trustbell::algorithms::td3::{self, Replay};
use trustbell::domain::{Discounting, Distribution, Logs, Transitions};
use trustbell::nn::{
    Activation, Architecture, Engine, Frozen, Isa, Matrix, NetworkState, Precision, Weights, fused,
};
use trustbell::random::{Stream, Streams};
use trustbell::sim::Task;

use crate::support::stream;

const GAMMA: f64 = 0.9;
const LEARNING_RATE: f64 = 1e-3;
const TAU: f64 = 0.1;
const ALGORITHMS: [&str; 3] = ["fqe", "brm", "mc"];
/// The inputs, the hidden widths and the batch.
const SHAPES: [(usize, &[usize], usize); 7] = [
    (1, &[1], 1),
    (5, &[], 7),
    (3, &[17], 5),
    (23, &[65, 31], 67),
    (14, &[9, 130, 16, 3], 13),
    (70, &[128, 64], 64),
    (131, &[81, 97, 70], 129),
];

fn engines() -> Vec<Engine> {
    Isa::available()
        .into_iter()
        .map(Engine::Fused)
        .chain([Engine::Candle])
        .collect()
}

fn normals(count: usize, stream: &mut Stream) -> Vec<f32> {
    (0..count).map(|_| stream.normal() as f32).collect()
}

/// Episodes of five steps, of which every second ends in a fall. The whole input is observation.
fn dataset(rows: usize, width: usize) -> Logs {
    let mut stream = stream(1);
    Logs {
        pairs: Matrix::from_values(rows, width, &normals(rows * width, &mut stream)),
        next_obs: Matrix::from_values(rows, width, &normals(rows * width, &mut stream)),
        reward: (0..rows).map(|_| 1.0 + stream.normal()).collect(),
        terminal: (0..rows).map(|row| row % 10 == 4).collect(),
        truncated: vec![false; rows],
        episode: (0..rows as u64).map(|row| row / 5).collect(),
        step: (0..rows as u64).map(|row| row % 5).collect(),
    }
}

fn tensor(values: Vec<f32>, rows: usize) -> Tensor {
    let cols = values.len() / rows;
    Tensor::from_vec(values, (rows, cols), &Device::Cpu).unwrap()
}

fn flat(weights: &Weights) -> Vec<Vec<f32>> {
    weights
        .layers
        .iter()
        .flat_map(|layer| [layer.weight.clone(), layer.bias.clone()])
        .collect()
}

/// A network, its target and its optimiser, in candle.
struct Reference {
    online: Vec<Var>,
    target: Vec<Tensor>,
    adam: AdamW,
}

impl Reference {
    fn new(state: &NetworkState) -> Self {
        let tensors = |weights: &Weights| {
            let layers = weights.layers.iter();
            layers
                .flat_map(|it| {
                    [
                        tensor(it.weight.clone(), it.outputs()),
                        tensor(it.bias.clone(), 1),
                    ]
                })
                .collect::<Vec<_>>()
        };
        let online: Vec<_> = tensors(&state.weights)
            .iter()
            .map(|it| Var::from_tensor(it).unwrap())
            .collect();
        let adam = ParamsAdamW {
            lr: LEARNING_RATE,
            weight_decay: 0.0,
            ..ParamsAdamW::default()
        };
        Self {
            target: tensors(state.target.as_ref().unwrap_or(&state.weights)),
            adam: AdamW::new(online.clone(), adam).unwrap(),
            online,
        }
    }

    fn apply<'a>(parameters: impl Iterator<Item = &'a Tensor>, x: &Tensor) -> Tensor {
        parameters
            .collect::<Vec<_>>()
            .chunks(2)
            .enumerate()
            .fold(x.clone(), |x, (index, layer)| {
                let x = if index == 0 { x } else { x.relu().unwrap() };
                x.matmul(&layer[0].t().unwrap())
                    .unwrap()
                    .broadcast_add(layer[1])
                    .unwrap()
            })
    }

    fn online(&self, x: &Tensor) -> Tensor {
        Self::apply(self.online.iter().map(Var::as_tensor), x)
    }

    fn target(&self, x: &Tensor) -> Tensor {
        Self::apply(self.target.iter(), x)
    }

    /// Returns the gradient.
    fn minimise(&mut self, loss: &Tensor) -> Vec<Vec<f32>> {
        let gradients = loss.backward().unwrap();
        let gradient = values(self.online.iter().map(|it| gradients.get(it).unwrap()));
        self.adam.step(&gradients).unwrap();
        gradient
    }

    fn polyak(&mut self) {
        for (target, online) in self.target.iter_mut().zip(&self.online) {
            *target =
                ((online.detach() * TAU).unwrap() + (&*target * (1.0 - TAU)).unwrap()).unwrap();
        }
    }

    #[track_caller]
    fn assert_reached_by(&self, state: &NetworkState, start: &NetworkState, case: &str) {
        let moved = |now: Vec<Vec<f32>>| -> Vec<Vec<f32>> {
            now.iter()
                .zip(flat(&start.weights))
                .map(|(now, start)| now.iter().zip(start).map(|(a, b)| a - b).collect())
                .collect()
        };
        assert_close(
            &moved(flat(&state.weights)),
            &moved(values(self.online.iter().map(Var::as_tensor))),
            2e-3,
            case,
        );
        if let Some(target) = &state.target {
            assert_close(
                &moved(flat(target)),
                &moved(values(self.target.iter())),
                2e-3,
                case,
            );
        }
    }
}

fn values<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Vec<Vec<f32>> {
    tensors
        .map(|it| it.flatten_all().unwrap().to_vec1().unwrap())
        .collect()
}

fn mean_square(a: &Tensor, b: &Tensor) -> Tensor {
    (a - b).unwrap().sqr().unwrap().mean_all().unwrap()
}

/// Each tensor's distance from the expected one, relative to that one's norm.
#[track_caller]
fn assert_close(actual: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32, case: &str) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(actual.len(), expected.len());
        let distance = actual
            .iter()
            .zip(expected)
            .map(|(a, b)| (a - b).powi(2))
            .sum::<f32>()
            .sqrt();
        let norm = expected
            .iter()
            .map(|value| value * value)
            .sum::<f32>()
            .sqrt();
        assert!(
            distance <= tolerance * norm + 1e-7,
            "{case}, tensor {index}: {distance} from a tensor of norm {norm}"
        );
    }
}

/// After Adam's first step, its first moment is a tenth of the gradient.
fn first_gradient(state: &NetworkState) -> Vec<Vec<f32>> {
    flat(&state.first_moment)
        .iter()
        .map(|moment| moment.iter().map(|value| value * 10.0).collect())
        .collect()
}

fn reference_loss(algorithm: &str, q: &Reference, data: &Logs, rows: &[usize]) -> Tensor {
    let pick = |matrix: &Matrix, rows: &[usize]| {
        tensor(
            rows.iter()
                .flat_map(|&row| matrix.row(row).to_vec())
                .collect(),
            rows.len(),
        )
    };
    let per_row = |value: &dyn Fn(usize) -> f64| {
        tensor(
            rows.iter().map(|&row| value(row) as f32).collect(),
            rows.len(),
        )
    };
    let alive = |row: usize| if data.terminal[row] { 0.0 } else { 1.0 };
    let last = |row: usize| row / 5 * 5 + 4;
    let (reward, discount, next_q) = match algorithm {
        "mc" => (
            per_row(&|row| {
                (row..=last(row))
                    .map(|later| GAMMA.powi((later - row) as i32) * data.reward[later])
                    .sum()
            }),
            per_row(&|row| GAMMA.powi((last(row) + 1 - row) as i32) * alive(last(row))),
            q.target(&pick(
                &data.next_obs,
                &rows.iter().map(|&row| last(row)).collect::<Vec<_>>(),
            )),
        ),
        _ => {
            let next = pick(&data.next_obs, rows);
            let next_q = if algorithm == "brm" {
                q.online(&next)
            } else {
                q.target(&next)
            };
            (
                per_row(&|row| data.reward[row]),
                per_row(&|row| GAMMA * alive(row)),
                next_q,
            )
        }
    };
    mean_square(
        &q.online(&pick(&data.pairs, rows)),
        &(reward + (discount * next_q).unwrap()).unwrap(),
    )
}

fn batch_streams() -> Streams {
    Streams::new("test batches", &[])
}

/// The rows that three updates draw.
fn batches(size: usize) -> Vec<Vec<usize>> {
    let streams = (0..3).map(|step| batch_streams().stream(step));
    streams
        .map(|mut stream| (0..size).map(|_| stream.below(200)).collect())
        .collect()
}

fn start(algorithm: &str, width: usize, hidden: &[usize]) -> NetworkState {
    NetworkState::untrained(
        Weights::random(width, hidden, 1, &mut stream(3)),
        algorithm != "brm",
    )
}

/// The state after each of three updates, and the first loss.
fn train(
    algorithm: &str,
    (width, hidden, batch): (usize, &[usize], usize),
    engine: Engine,
    precision: Precision,
) -> (Vec<NetworkState>, f64) {
    let logs = dataset(200, width);
    let estimator = ALL.iter().find(|it| it.name() == algorithm).unwrap();
    let td = Td {
        data: Transitions {
            logs: &logs,
            next_actions: &Distribution::Certain(Matrix::zeros(200, 0)),
        },
        backups: &(estimator.backups)(&logs, GAMMA),
        next_value: estimator.next_value,
        discounting: Discounting::infinite(GAMMA),
        span: 1,
        scales: None,
        batch_size: batch,
    };
    let learner = Learner {
        state: start(algorithm, width, hidden),
        objective: td.objective(),
        batches: batch_streams(),
        schedule: Schedule::Constant(LEARNING_RATE),
    };
    let mut updater =
        Updater::new(vec![learner], engine, Architecture::Relu, precision, TAU).unwrap();
    let mut losses = Vec::new();
    let mut states = Vec::new();
    for _ in 0..3 {
        updater.update(&mut losses).unwrap();
        states.push(updater.state(0).unwrap());
    }
    (states, losses[0].loss)
}

#[test]
fn gradients_and_updates_match_autograd() {
    for (algorithm, shape @ (width, hidden, batch)) in ALGORITHMS
        .into_iter()
        .flat_map(|it| SHAPES.map(|shape| (it, shape)))
    {
        let (data, start) = (dataset(200, width), start(algorithm, width, hidden));
        let mut reference = Reference::new(&start);
        let (mut gradients, mut losses) = (Vec::new(), Vec::new());
        for rows in batches(batch) {
            let loss = reference_loss(algorithm, &reference, &data, &rows);
            losses.push(f64::from(loss.to_scalar::<f32>().unwrap()));
            gradients.push(reference.minimise(&loss));
            reference.polyak();
        }
        for engine in engines() {
            let case = format!("{algorithm} {shape:?} on {engine:?}");
            let (states, loss) = train(algorithm, shape, engine, Precision::F32);
            assert!(
                (loss / losses[0] - 1.0).abs() < 1e-5,
                "{case}: the loss is {loss}, not {}",
                losses[0]
            );
            assert_close(&first_gradient(&states[0]), &gradients[0], 2e-5, &case);
            reference.assert_reached_by(&states[2], &start, &case);
            // Rounding can flip a ReLU that is nearly zero, which changes a whole row's share of the gradient.
            let (states, loss) = train(algorithm, shape, engine, Precision::Mixed);
            assert!(
                (loss / losses[0] - 1.0).abs() < 1e-4,
                "mixed {case}: the loss is {loss}, not {}",
                losses[0]
            );
            assert_close(
                &first_gradient(&states[0]),
                &gradients[0],
                3e-2,
                &format!("mixed {case}"),
            );
        }
    }
}

#[test]
fn all_kernels_give_the_same_bits() {
    for (algorithm, shape) in ALGORITHMS
        .into_iter()
        .flat_map(|it| SHAPES.map(|shape| (it, shape)))
    {
        for precision in [Precision::F32, Precision::Mixed] {
            let results: Vec<_> = Isa::available()
                .into_iter()
                .map(|isa| train(algorithm, shape, Engine::Fused(isa), precision))
                .collect();
            assert!(
                results.iter().all(|result| *result == results[0]),
                "{algorithm} {shape:?} in {precision:?}"
            );
        }
    }
}

#[test]
fn residual_networks_match_autograd() {
    let activate = |z: &Tensor| {
        let root = (z.sqr()? + 4.0)?.sqrt()?;
        z * (z / root)?.affine(0.5, 0.5)?
    };
    for hidden in [&[19][..], &[33, 33, 33]] {
        let start = NetworkState::untrained(Weights::random(7, hidden, 5, &mut stream(0)), false);
        let inputs = Matrix::from_values(11, 7, &normals(77, &mut stream(1)));
        let slopes = Matrix::from_values(11, 5, &normals(55, &mut stream(2)));
        let mut reference = Reference::new(&start);
        let mut x = tensor(inputs.values(), 11);
        for (index, layer) in reference.online.chunks(2).enumerate() {
            let z = x
                .matmul(&layer[0].t().unwrap())
                .unwrap()
                .broadcast_add(&layer[1])
                .unwrap();
            x = match index {
                _ if index == hidden.len() => z,
                0 => activate(&z).unwrap(),
                _ => (activate(&z).unwrap() + x).unwrap(),
            };
        }
        let outputs = values([&x].into_iter());
        let gradient = reference.minimise(
            &(x * tensor(slopes.values(), 11))
                .unwrap()
                .sum_all()
                .unwrap(),
        );

        let frozen = Frozen::residual(&start.weights)
            .forward(&inputs, &mut Vec::new())
            .values();
        assert_close(&[frozen], &outputs, 1e-5, "frozen");
        for engine in engines() {
            let members = std::slice::from_ref(&start);
            let mut stack = engine
                .stack(members, Architecture::Residual, Precision::F32)
                .unwrap();
            let case = format!("{hidden:?} on {engine:?}");
            assert_close(
                &[stack.forward(&inputs).unwrap().values()],
                &outputs,
                1e-5,
                &case,
            );
            stack.backward(&inputs, &slopes).unwrap();
            stack.step(&[LEARNING_RATE], None).unwrap();
            assert_close(
                &first_gradient(&stack.state(0).unwrap()),
                &gradient,
                2e-5,
                &case,
            );
        }
    }
}
