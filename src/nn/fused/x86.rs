//! [`Vector`] on AVX-512 and AVX2.
//!
//! Only `dispatch!` names these types, after it has detected their instructions.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::vector::Vector;
use crate::nn::matrix::Line;

/// Defines methods whose bodies call intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: the CPU has the instructions (see the top of the file), and none of them touches memory.
            unsafe { $body }
        }
    )*};
}

#[derive(Clone, Copy)]
pub(super) struct Avx512<const VNNI: bool>(__m512);

impl<const VNNI: bool> Vector for Avx512<VNNI> {
    const MANY_REGISTERS: bool = true;

    #[inline(always)]
    fn load(line: &Line) -> Self {
        Self(cast(*line))
    }

    #[inline(always)]
    fn line(self) -> Line {
        cast(self.0)
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn add(self, other: Self) -> Self { Self(_mm512_add_ps(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(_mm512_sub_ps(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm512_mul_ps(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm512_div_ps(self.0, other.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn at_least(self, floor: Self) -> Self { Self(_mm512_max_ps(floor.0, self.0)) }
        fn gated(self, gate: Self) -> Self { Self(_mm512_maskz_mov_ps(gate.open_lanes(), self.0)) }
        fn open_lanes(self) -> u16 { _mm512_cmp_ps_mask::<_CMP_NLE_UQ>(self.0, _mm512_setzero_ps()) }
        fn zip(self, other: Self) -> [Self; 2] {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0))]
        }
        fn pack(self, high: Self) -> Self {
            let high = _mm512_slli_epi32::<16>(_mm512_cvtps_epi32(high.0));
            Self(cast(_mm512_mask_blend_epi16(0xaaaa_aaaa, _mm512_cvtps_epi32(self.0), high)))
        }
        fn dot_packed(self, other: Self, sum: Self) -> Self {
            Self(cast(match VNNI {
                true => vpdpwssd(cast(sum.0), cast(self.0), cast(other.0)),
                false => _mm512_add_epi32(cast(sum.0), _mm512_madd_epi16(cast(self.0), cast(other.0))),
            }))
        }
        fn integer_to_float(self) -> Self { Self(_mm512_cvtepi32_ps(cast(self.0))) }
    }
}

/// The compiler would split the intrinsic into two instructions, which halves the rate where many sums are open.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn vpdpwssd(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the instruction is enabled, and touches only the registers named.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[derive(Clone, Copy)]
pub(super) struct Avx2([__m256; 2]);

/// Evaluates an expression on the low halves of the named vectors, then on the high ones.
macro_rules! halves {
    ($($name:ident = $vector:expr),* => $half:expr) => {
        Avx2([{ $(let $name = $vector.0[0];)* $half }, { $(let $name = $vector.0[1];)* $half }])
    };
}

impl Vector for Avx2 {
    const MANY_REGISTERS: bool = false;

    #[inline(always)]
    fn load(line: &Line) -> Self {
        Self(cast(*line))
    }

    #[inline(always)]
    fn line(self) -> Line {
        cast(self.0)
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self([_mm256_set1_ps(value); 2]) }
        fn add(self, other: Self) -> Self { halves!(a = self, b = other => _mm256_add_ps(a, b)) }
        fn sub(self, other: Self) -> Self { halves!(a = self, b = other => _mm256_sub_ps(a, b)) }
        fn mul(self, other: Self) -> Self { halves!(a = self, b = other => _mm256_mul_ps(a, b)) }
        fn div(self, other: Self) -> Self { halves!(a = self, b = other => _mm256_div_ps(a, b)) }
        fn sqrt(self) -> Self { halves!(a = self => _mm256_sqrt_ps(a)) }
        fn abs(self) -> Self { halves!(a = self => _mm256_andnot_ps(_mm256_set1_ps(-0.0), a)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            halves!(a = self, b = factor, c = addend => _mm256_fmadd_ps(a, b, c))
        }
        fn at_least(self, floor: Self) -> Self { halves!(a = self, b = floor => _mm256_max_ps(b, a)) }
        fn gated(self, gate: Self) -> Self {
            halves!(a = self, b = gate => _mm256_and_ps(a, _mm256_cmp_ps::<_CMP_NLE_UQ>(b, _mm256_setzero_ps())))
        }
        fn open_lanes(self) -> u16 {
            let open = halves!(a = self => _mm256_cmp_ps::<_CMP_NLE_UQ>(a, _mm256_setzero_ps()));
            (_mm256_movemask_ps(open.0[0]) | _mm256_movemask_ps(open.0[1]) << 8) as u16
        }
        fn zip(self, other: Self) -> [Self; 2] {
            let low = halves!(a = self, b = other => _mm256_unpacklo_ps(a, b));
            let high = halves!(a = self, b = other => _mm256_unpackhi_ps(a, b));
            let first = halves!(a = low, b = high => _mm256_permute2f128_ps::<0x20>(a, b));
            let second = halves!(a = low, b = high => _mm256_permute2f128_ps::<0x31>(a, b));
            [Self([first.0[0], second.0[0]]), Self([first.0[1], second.0[1]])]
        }
        fn pack(self, high: Self) -> Self {
            halves!(a = self, b = high => {
                cast(_mm256_blend_epi16::<0xaa>(_mm256_cvtps_epi32(a), _mm256_slli_epi32::<16>(_mm256_cvtps_epi32(b))))
            })
        }
        fn dot_packed(self, other: Self, sum: Self) -> Self {
            halves!(a = self, b = other, c = sum => cast(_mm256_add_epi32(cast(c), _mm256_madd_epi16(cast(a), cast(b)))))
        }
        fn integer_to_float(self) -> Self { halves!(a = self => _mm256_cvtepi32_ps(cast(a))) }
    }
}
