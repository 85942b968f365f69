//! Edge cases of the kernels.

use super::*;

#[test]
fn integer_products_neither_wrap_nor_saturate() {
    for isa in Isa::available() {
        // Equal values make the sum as large as Cauchy–Schwarz allows.
        for size in [1e-25, 1e-3, 1.0, 1e6, 1e15, 1e25, f32::INFINITY, f32::NAN] {
            let mut weights = Weights::random(999, &[], 64, &mut stream(0));
            weights.layers[0].weight.fill(2.0);
            weights.layers[0].bias.fill(0.0);
            let mut network = Engine::Fused(isa)
                .stack(
                    &[NetworkState::untrained(weights, false)],
                    Architecture::Relu,
                    Precision::Mixed,
                )
                .unwrap();
            for output in network
                .forward(&Matrix::from_values(64, 999, &vec![size; 64 * 999]))
                .unwrap()
                .values()
            {
                let is_right = (output - 1998.0 * size).abs() <= 2e-3 * 1998.0 * size + 1e-18;
                assert!(
                    if size <= 1e15 {
                        is_right
                    } else {
                        !output.is_finite()
                    },
                    "{size} gives {output} on {isa:?}"
                );
            }
        }
    }
}

#[test]
fn relu_does_not_hide_nan() {
    let mut weights = Weights::random(3, &[5, 5], 1, &mut stream(0));
    weights.layers[0].weight[0] = f32::NAN;
    for isa in Isa::available() {
        let mut network = Engine::Fused(isa)
            .stack(
                &[NetworkState::untrained(weights.clone(), false)],
                Architecture::Relu,
                Precision::F32,
            )
            .unwrap();
        assert!(
            network
                .forward(&Matrix::from_values(1, 3, &[1.0; 3]))
                .unwrap()
                .row(0)[0]
                .is_nan()
        );
    }
}

#[test]
fn a_frozen_network_gives_a_row_the_same_output_in_any_batch() {
    let network = Frozen::new(
        &Weights::random(17, &[70, 33], 6, &mut stream(0)),
        Activation::Tanh,
    );
    let inputs = Matrix::from_values(13, 17, &normals(13 * 17, &mut stream(1)));
    let together = network.forward(&inputs, &mut Vec::new()).clone();
    for row in 0..13 {
        assert_eq!(
            network
                .forward(
                    &Matrix::from_values(1, 17, inputs.row(row)),
                    &mut Vec::new()
                )
                .row(0),
            together.row(row)
        );
    }
}

#[test]
fn a_frozen_network_that_skips_zeros_gives_the_bits_of_plain_sums() {
    for width in [128, 144, 160, 176, 256, 300] {
        let mut weights = Weights::random(5, &[70, width], 2, &mut stream(0));
        let inputs = Matrix::from_values(9, 5, &normals(9 * 5, &mut stream(1)));
        let outputs = |weights: &Weights| {
            let network = Frozen::new(weights, Activation::Relu);
            network.forward(&inputs, &mut Vec::new()).clone()
        };
        let found = outputs(&weights);
        for row in 0..inputs.rows() {
            let mut units = inputs.row(row).to_vec();
            for (index, layer) in weights.layers.iter().enumerate() {
                let floor = if index < 2 { 0.0 } else { f32::MIN };
                let unit = |(weights, bias): (&[f32], &f32)| {
                    let terms = units.iter().zip(weights);
                    (terms.fold(0.0, |sum, (unit, weight)| unit.mul_add(*weight, sum)) + bias)
                        .max(floor)
                };
                units = layer
                    .weight
                    .chunks(units.len())
                    .zip(&layer.bias)
                    .map(unit)
                    .collect();
            }
            assert_eq!(found.row(row), units, "width {width}");
        }

        // A weight that has diverged shows in every row, even where its input is 0.
        weights.layers[1].weight[0] = f32::NAN;
        assert!(outputs(&weights).column().all(f32::is_nan));
    }
}

#[test]
fn tanh_is_accurate() {
    let sizes = (-3000..300)
        .map(|power| 1.02f32.powi(power))
        .chain([0.0, f32::INFINITY]);
    let inputs: Vec<f32> = sizes
        .flat_map(|size| [size, -size])
        .chain([f32::NAN])
        .collect();
    for isa in Isa::available() {
        let mut outputs = Matrix::from_values(1, inputs.len(), &inputs);
        fused::tanh(isa, &mut outputs);
        for (&x, &y) in inputs.iter().zip(outputs.row(0)) {
            let exact = f64::from(x).tanh();
            assert!(
                (f64::from(y) - exact).abs() <= 3e-7 * exact.abs() || x.is_nan() && y.is_nan(),
                "tanh {x} is {y}"
            );
        }
    }
}
