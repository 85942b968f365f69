//! Hints that make a large dataset cheaper to load and to read. None of them changes a result.

#[cfg(target_arch = "x86_64")]
const CACHE_LINE: usize = 64;

/// Asks the CPU to start loading `values`, which will be read soon.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(values: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks(CACHE_LINE / size_of::<f32>()) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has the instruction, and it has no effect that a program can see.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
}

/// Asks for huge pages under memory that has not been written yet. Small ones take far more faults to fill, and
/// then every row of a batch misses the address cache.
pub fn prefer_huge_pages<T>(memory: &[T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies within `memory`, and this advice leaves its content as it is.
        unsafe {
            libc::madvise(
                start.add(skipped).cast_mut().cast(),
                length,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}
