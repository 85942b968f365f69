//! Arrays of numbers in any of NumPy's layouts, and the limit on how much a file may unpack to.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Default)]
pub struct Array {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub values: Vec<f64>,
}

impl Array {
    pub fn floats(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }
}

/// The bytes that may still be unpacked from one file. Real data compresses by far less than this allows.
pub struct Budget(Cell<u64>);

impl Budget {
    const FREE: u64 = 64 << 20;
    const RATIO: u64 = 100;

    pub fn for_file(size: u64) -> Self {
        Self(Cell::new(
            size.saturating_mul(Self::RATIO).saturating_add(Self::FREE),
        ))
    }

    pub fn left(&self) -> usize {
        self.0.get() as usize
    }

    /// Refuses early what could not be read later.
    pub fn allows(&self, bytes: u64) -> Result<()> {
        Self(self.0.clone()).spend(bytes)
    }

    pub fn spend(&self, bytes: u64) -> Result<()> {
        let left = self.0.get().checked_sub(bytes).with_context(|| {
            format!(
                "it claims {bytes} bytes, past the limit of 64 MiB plus {} times the file's size",
                Self::RATIO
            )
        })?;
        self.0.set(left);
        Ok(())
    }

    /// An empty vector with room for an array of this shape, and the number of its values.
    pub fn reserve<T>(&self, shape: &[usize]) -> Result<(Vec<T>, usize)> {
        let count = shape
            .iter()
            .fold(1, |count: usize, &length| count.saturating_mul(length));
        self.spend(count.saturating_mul(size_of::<T>()) as u64)?;
        let mut room = Vec::new();
        room.try_reserve_exact(count)
            .ok()
            .with_context(|| format!("there is no memory for its {count} values"))?;
        Ok((room, count))
    }
}

/// The type of an array's values.
#[derive(Clone, Copy)]
pub struct Element {
    /// NumPy's letter, or `B` for bfloat16.
    letter: char,
    pub size: usize,
    big_endian: bool,
}

impl Element {
    /// From a code such as `<f4`.
    pub fn parse(code: &str) -> Result<Self> {
        let mut letters = code.trim_start_matches(['<', '>', '=', '|']).chars();
        match (letters.next(), letters.as_str().parse()) {
            (Some(letter @ ('f' | 'i' | 'u' | 'b' | 'B')), Ok(size @ (1 | 2 | 4 | 8)))
                if (letter, size) != ('f', 1) =>
            {
                Ok(Self {
                    letter,
                    size,
                    big_endian: code.starts_with('>'),
                })
            }
            (Some('O'), _) => {
                bail!("it holds Python objects, as an array with rows of unequal length does")
            }
            _ => bail!("it holds values of the type `{code:.40}`, not numbers"),
        }
    }

    fn decode(self, bytes: &[u8]) -> f64 {
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rev().fold(0, append)
        };
        match (self.letter, self.size) {
            ('f', 2) => half::f16::from_bits(bits as u16).into(),
            ('f', 4) => f32::from_bits(bits as u32).into(),
            ('f', _) => f64::from_bits(bits),
            ('B', _) => half::bf16::from_bits(bits as u16).into(),
            ('i', size) => ((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)) as f64,
            _ => bits as f64,
        }
    }

    /// An array that fills `bytes`, by rows or by columns.
    pub fn dense(
        self,
        bytes: &[u8],
        shape: &[usize],
        by_columns: bool,
        budget: &Budget,
    ) -> Result<Array> {
        let after = |axis: usize| {
            if by_columns {
                &shape[..axis]
            } else {
                &shape[axis + 1..]
            }
        };
        let product = |lengths: &[usize]| {
            lengths
                .iter()
                .fold(1, |count: usize, &length| count.saturating_mul(length))
        };
        ensure!(
            shape.len() <= MOST_DIMENSIONS,
            "an array has more than {MOST_DIMENSIONS} dimensions"
        );
        ensure!(
            product(shape).saturating_mul(self.size) == bytes.len(),
            "an array of shape {shape:?} has {} bytes",
            bytes.len()
        );
        self.strided(
            bytes,
            0,
            shape,
            &(0..shape.len())
                .map(|axis| product(after(axis)))
                .collect::<Vec<_>>(),
            budget,
        )
    }

    /// A view into `bytes`. The offset and the strides count values.
    pub fn strided(
        self,
        bytes: &[u8],
        offset: usize,
        shape: &[usize],
        strides: &[usize],
        budget: &Budget,
    ) -> Result<Array> {
        ensure!(
            shape.len() == strides.len() && shape.len() <= MOST_DIMENSIONS,
            "an array has a bad shape"
        );
        let reach = shape
            .iter()
            .zip(strides)
            .map(|(length, stride)| length.saturating_sub(1).saturating_mul(*stride));
        let is_inside = shape.contains(&0)
            || reach.fold(offset, usize::saturating_add) < bytes.len() / self.size;
        ensure!(
            is_inside,
            "an array of shape {shape:?} reaches past the end of its data"
        );
        let (mut values, count) = budget.reserve(shape)?;
        let (mut index, mut place) = (vec![0; shape.len()], offset);
        for _ in 0..count {
            values.push(self.decode(&bytes[place * self.size..][..self.size]));
            for axis in (0..shape.len()).rev() {
                if index[axis] + 1 < shape[axis] {
                    (index[axis], place) = (index[axis] + 1, place + strides[axis]);
                    break;
                }
                (index[axis], place) = (0, place - index[axis] * strides[axis]);
            }
        }
        Ok(Array {
            shape: shape.to_vec(),
            values,
        })
    }
}

const MOST_DIMENSIONS: usize = 8;
