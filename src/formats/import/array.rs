//! Arrays of numbers in any of NumPy's layouts, and the limit on how much a file may unpack to.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};

use crate::nn::memory::prefer_huge_pages;

const MOST_DIMENSIONS: usize = 8;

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

/// The bytes that may still be unpacked from one file.
#[derive(Clone)]
pub struct Budget {
    left: Cell<u64>,
    limit: u64,
}

impl Budget {
    fn new(limit: u64) -> Self {
        Self {
            left: Cell::new(limit),
            limit,
        }
    }

    /// Weights and measurements compress by far less than this allows.
    pub fn for_file(size: u64) -> Self {
        Self::new(size.saturating_mul(100).saturating_add(64 << 20))
    }

    /// One-hot observations pack up to a thousand times, and each byte of them becomes eight.
    pub fn for_table(size: u64) -> Self {
        let sparse = size.saturating_mul(10_000).min(8 << 30);
        Self::new(Self::for_file(size).limit.max(sparse))
    }

    pub fn left(&self) -> usize {
        self.left.get() as usize
    }

    /// Refuses early what could not be read later.
    pub fn allows(&self, bytes: u64) -> Result<()> {
        self.clone().spend(bytes)
    }

    pub fn spend(&self, bytes: u64) -> Result<()> {
        let left = self.left.get().checked_sub(bytes).with_context(|| {
            format!(
                "it claims {bytes} bytes, past the limit of {} MiB for a file of its size",
                self.limit >> 20
            )
        })?;
        self.left.set(left);
        Ok(())
    }

    /// An empty vector with room for an array of this shape, and the number of its values.
    pub fn reserve<T>(&self, shape: &[usize]) -> Result<(Vec<T>, usize)> {
        let count = count_values(shape);
        self.spend(count.saturating_mul(size_of::<T>()) as u64)?;
        Ok((room_for(count)?, count))
    }
}

/// An empty vector with room for so many values.
pub fn room_for<T>(count: usize) -> Result<Vec<T>> {
    let mut room = Vec::new();
    room.try_reserve_exact(count)
        .ok()
        .with_context(|| format!("there is no memory for its {count} values"))?;
    prefer_huge_pages(room.spare_capacity_mut());
    Ok(room)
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

    /// The commonest types get loops of their own, which the compiler can vectorise.
    fn decode_all(self, bytes: &[u8], values: &mut Vec<f64>) {
        match (self.letter, self.size, self.big_endian) {
            ('f', 4, false) => {
                let floats = bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it));
                values.extend(floats.map(f64::from));
            }
            ('f', 8, false) => {
                values.extend(bytes.as_chunks().0.iter().map(|&it| f64::from_le_bytes(it)))
            }
            _ => values.extend(bytes.chunks_exact(self.size).map(|it| self.decode(it))),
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
        ensure!(
            shape.len() <= MOST_DIMENSIONS,
            "an array has more than {MOST_DIMENSIONS} dimensions"
        );
        ensure!(
            count_values(shape).saturating_mul(self.size) == bytes.len(),
            "an array of shape {shape:?} has {} bytes",
            bytes.len()
        );
        if !by_columns {
            let (mut values, _) = budget.reserve(shape)?;
            self.decode_all(bytes, &mut values);
            return Ok(Array {
                shape: shape.to_vec(),
                values,
            });
        }
        let stride = |axis: usize| count_values(&shape[..axis]);
        let strides: Vec<_> = (0..shape.len()).map(stride).collect();
        self.strided(bytes, 0, shape, &strides, budget)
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
        let mut index = vec![0; shape.len()];
        let mut place = offset;
        for _ in 0..count {
            values.push(self.decode(&bytes[place * self.size..][..self.size]));
            for axis in (0..shape.len()).rev() {
                if index[axis] + 1 < shape[axis] {
                    index[axis] += 1;
                    place += strides[axis];
                    break;
                }
                place -= index[axis] * strides[axis];
                index[axis] = 0;
            }
        }
        Ok(Array {
            shape: shape.to_vec(),
            values,
        })
    }
}

pub fn count_values(shape: &[usize]) -> usize {
    shape
        .iter()
        .fold(1, |count, &length| count.saturating_mul(length))
}
