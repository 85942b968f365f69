//! The vector operations that kernels are written in.

use std::array::from_fn;

use crate::nn::matrix::{LANES, Line};

/// Sixteen lanes of 32 bits. Each operation gives the same bits in every implementation.
pub(super) trait Vector: Copy {
    /// Whether the registers hold 32 such vectors, rather than 8.
    const MANY_REGISTERS: bool;

    fn splat(value: f32) -> Self;
    fn load(line: &Line) -> Self;
    fn line(self) -> Line;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The larger of the two. A NaN in `self` stays, so that divergence is never hidden.
    fn at_least(self, floor: Self) -> Self;
    /// Zero where `gate <= 0`.
    fn gated(self, gate: Self) -> Self;
    /// A bit for each lane that `gated` would let through.
    fn open_lanes(self) -> u16;
    /// Interleaves the lanes of two vectors.
    fn zip(self, other: Self) -> [Self; 2];
    /// Rounds two vectors to 16-bit integers, and puts one of each in every lane.
    fn pack(self, high: Self) -> Self;
    /// Adds the two products of packed lanes to a 32-bit integer sum.
    fn dot_packed(self, other: Self, sum: Self) -> Self;
    fn integer_to_float(self) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// Combines the lanes pairwise, which fixes the order of the roundings.
    #[inline(always)]
    fn reduce(self, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let lanes = self.line().0;
        let eight: [f32; 8] = from_fn(|lane| combine(lanes[lane], lanes[lane + 8]));
        let four: [f32; 4] = from_fn(|lane| combine(eight[lane], eight[lane + 4]));
        combine(combine(four[0], four[2]), combine(four[1], four[3]))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Portable([f32; LANES]);

impl Portable {
    #[inline(always)]
    fn with(self, other: Self, operation: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|lane| operation(self.0[lane], other.0[lane])))
    }
}

impl Vector for Portable {
    const MANY_REGISTERS: bool = false;

    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }
    #[inline]
    fn load(line: &Line) -> Self {
        Self(line.0)
    }
    #[inline]
    fn line(self) -> Line {
        Line(self.0)
    }
    #[inline]
    fn add(self, other: Self) -> Self {
        self.with(other, |a, b| a + b)
    }
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.with(other, |a, b| a - b)
    }
    #[inline]
    fn mul(self, other: Self) -> Self {
        self.with(other, |a, b| a * b)
    }
    #[inline]
    fn div(self, other: Self) -> Self {
        self.with(other, |a, b| a / b)
    }
    #[inline]
    fn sqrt(self) -> Self {
        Self(self.0.map(f32::sqrt))
    }
    #[inline]
    fn abs(self) -> Self {
        Self(self.0.map(f32::abs))
    }
    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(from_fn(|lane| {
            self.0[lane].mul_add(factor.0[lane], addend.0[lane])
        }))
    }
    #[inline]
    fn at_least(self, floor: Self) -> Self {
        self.with(
            floor,
            |value, floor| if floor > value { floor } else { value },
        )
    }
    #[inline]
    fn gated(self, gate: Self) -> Self {
        self.with(gate, |value, gate| if gate <= 0.0 { 0.0 } else { value })
    }
    #[inline]
    fn open_lanes(self) -> u16 {
        (0..LANES)
            .map(|lane| if self.0[lane] <= 0.0 { 0 } else { 1 << lane })
            .sum()
    }
    #[inline]
    fn zip(self, other: Self) -> [Self; 2] {
        [0, LANES / 2].map(|start| {
            Self(from_fn(|lane| {
                [self.0, other.0][lane % 2][start + lane / 2]
            }))
        })
    }
    #[inline]
    fn pack(self, high: Self) -> Self {
        let round = |value: f32| value.round_ties_even() as i32 as u32;
        self.with(high, |low, high| {
            f32::from_bits(round(low) & 0xffff | round(high) << 16)
        })
    }
    #[inline]
    fn dot_packed(self, other: Self, sum: Self) -> Self {
        let half = |packed: f32, shift: u32| i32::from((packed.to_bits() >> shift) as i16);
        Self(from_fn(|lane| {
            let product = |shift| (half(self.0[lane], shift) * half(other.0[lane], shift)) as u32;
            f32::from_bits(
                sum.0[lane]
                    .to_bits()
                    .wrapping_add(product(0))
                    .wrapping_add(product(16)),
            )
        }))
    }
    #[inline]
    fn integer_to_float(self) -> Self {
        Self(self.0.map(|lane| lane.to_bits() as i32 as f32))
    }
}
