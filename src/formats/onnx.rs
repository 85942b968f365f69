//! An ONNX graph as the body of a policy.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rten::{DataType, Dimension, Model, ModelOptions, RunOptions, Value, ValueType};

use super::onnx_thread;
use crate::domain::{Body, Buffers, Normalization};
use crate::nn::Matrix;

/// It has one input and one output, and holds its weights.
#[derive(Clone)]
pub struct OnnxGraph {
    pub bytes: Vec<u8>,
    pub inputs: usize,
    /// The width of its output or, if that is an index, the number of actions.
    pub actions: usize,
    /// Otherwise it is run on one observation at a time.
    pub takes_batches: bool,
    pub normalization: Option<Normalization>,
}

impl OnnxGraph {
    pub fn body(&self) -> Result<OnnxBody> {
        let mut body = OnnxBody::load(self.bytes.clone())?;
        ensure!(
            body.inputs() == self.inputs,
            "its graph has other inputs than it states"
        );
        body.takes_batches = self.takes_batches;
        body.normalization.clone_from(&self.normalization);
        Ok(body)
    }
}

pub struct OnnxBody {
    loaded: Arc<Loaded>,
    takes_batches: bool,
    normalization: Option<Normalization>,
}

impl OnnxBody {
    /// A first axis without a fixed length is taken to count observations.
    pub fn load(bytes: Vec<u8>) -> Result<Self> {
        // The optimiser would start a thread for each core, and finds little to gain in a policy.
        let model = ModelOptions::with_all_ops()
            .enable_optimization(false)
            .load(bytes)?;
        let (&[input], [_]) = (model.input_ids(), model.output_ids()) else {
            bail!("its graph does not have one input and one output");
        };
        let input = model.node_info(input).context("its graph has no input")?;
        let mut axes = input.shape().context("its input has no shape")?;
        let has_batch_axis = matches!(axes.first(), Some(Dimension::Symbolic(_)));
        let mut shape = Vec::new();
        for axis in axes.split_off(usize::from(has_batch_axis)) {
            match axis {
                Dimension::Fixed(length) if length > 0 => shape.push(length),
                _ => bail!("only the first axis of its input may have no fixed length"),
            }
        }
        let size = shape
            .iter()
            .try_fold(1_usize, |size, &length| size.checked_mul(length));
        ensure!(
            size.is_some_and(|size| size <= 1 << 20),
            "its input has more than a million values"
        );
        let takes_integers = match input.dtype() {
            Some(ValueType::Tensor(DataType::Float)) => false,
            Some(ValueType::Tensor(DataType::Int32)) => true,
            _ => bail!("its input holds neither floats nor integers of 32 or 64 bits"),
        };
        let loaded = Loaded {
            model,
            has_batch_axis,
            shape,
            takes_integers,
        };
        Ok(Self {
            loaded: Arc::new(loaded),
            takes_batches: false,
            normalization: None,
        })
    }

    pub fn inputs(&self) -> usize {
        self.loaded.shape.iter().product()
    }

    pub fn takes_integers(&self) -> bool {
        self.loaded.takes_integers
    }

    /// The output's values, and whether they are integers.
    pub fn run(&self, rows: usize, inputs: &[f32]) -> Result<(Vec<f32>, bool)> {
        let (loaded, inputs) = (self.loaded.clone(), inputs.to_vec());
        onnx_thread::run(move |options| loaded.run(options, rows, &inputs))
    }

    /// The outputs of each observation in turn, one after the other.
    pub fn run_singly(&self, inputs: &[f32]) -> Result<Vec<f32>> {
        let (loaded, inputs, width) = (self.loaded.clone(), inputs.to_vec(), self.inputs());
        // All in one go, so that no thread has to be woken for each row.
        onnx_thread::run(move |options| {
            let mut outputs = Vec::new();
            for row in inputs.chunks_exact(width) {
                outputs.extend(loaded.run(options, 1, row)?.0);
            }
            Ok(outputs)
        })
    }
}

struct Loaded {
    model: Model,
    has_batch_axis: bool,
    /// The input's other axes.
    shape: Vec<usize>,
    takes_integers: bool,
}

impl Loaded {
    fn run(&self, options: &RunOptions, rows: usize, inputs: &[f32]) -> Result<(Vec<f32>, bool)> {
        let batch = self.has_batch_axis.then_some(rows);
        let shape: Vec<_> = batch.iter().chain(&self.shape).copied().collect();
        let input = if self.takes_integers {
            let integers: Vec<_> = inputs.iter().map(|value| value.round() as i32).collect();
            Value::from_shape(shape, integers)?
        } else {
            Value::from_shape(shape, inputs.to_vec())?
        };
        match self.model.run_one(input.into(), Some(options.clone()))? {
            Value::FloatTensor(tensor) => Ok((tensor.into_data(), false)),
            Value::Int32Tensor(tensor) => {
                let values = tensor.into_data().into_iter();
                Ok((values.map(|value| value as f32).collect(), true))
            }
            _ => bail!("its output holds neither floats nor integers"),
        }
    }
}

impl Body for OnnxBody {
    fn outputs<'a>(&self, obs: &Matrix, buffers: &'a mut Buffers) -> Result<&'a mut Matrix> {
        let rows = obs.rows();
        if rows == 0 {
            return Ok(buffers.hold(Matrix::zeros(0, 1)));
        }
        let inputs = match &self.normalization {
            Some(normalization) => {
                let mut inputs = Matrix::default();
                normalization.apply(obs, &mut inputs);
                inputs.values()
            }
            None => obs.values(),
        };
        let outputs = match self.takes_batches {
            true => self.run(rows, &inputs).map(|(outputs, _)| outputs),
            false => self.run_singly(&inputs),
        };
        let outputs = outputs.context("the policy's ONNX graph failed")?;
        ensure!(
            !outputs.is_empty() && outputs.len().is_multiple_of(rows),
            "the policy's ONNX graph gave {} outputs for {rows} observations",
            outputs.len()
        );
        Ok(buffers.hold(Matrix::from_values(rows, outputs.len() / rows, &outputs)))
    }
}
