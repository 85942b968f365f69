//! The run-time choice of an instruction set.

/// An instruction set that this CPU has: the only constructors detect it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Isa {
    /// Fastest first.
    pub fn available() -> Vec<Self> {
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            let avx2 = is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("fma")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2");
            let avx512 =
                avx2 && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
            if avx512 && is_x86_feature_detected!("avx512vnni") {
                levels.push(Level::Avx512Vnni);
            }
            if avx512 {
                levels.push(Level::Avx512);
            }
            if avx2 {
                levels.push(Level::Avx2);
            }
        }
        levels.push(Level::Portable);
        levels.into_iter().map(Self).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni => "avx512-vnni",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            Level::Portable => "portable",
        }
    }

    pub(super) fn level(self) -> Level {
        self.0
    }
}

/// Defines `name(isa, arguments…)`, which runs a kernel that is generic over `Vector`.
///
/// The kernel and all that it calls must be `#[inline(always)]` and keep vectors out of closures, or they are
/// compiled without the instruction set and crawl.
macro_rules! dispatch {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident = $kernel:ident($($argument:ident: $type:ty),*)) => {
        $(#[$doc])*
        $visibility fn $name(isa: super::dispatch::Isa, $($argument: $type),*) {
            use super::dispatch::Level;
            use super::vector::Portable;
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,avx512vnni,bmi1,bmi2")]
            fn avx512_vnni($($argument: $type),*) { $kernel::<super::x86::Avx512<true>>($($argument),*) }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,bmi1,bmi2")]
            fn avx512($($argument: $type),*) { $kernel::<super::x86::Avx512<false>>($($argument),*) }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,bmi1,bmi2")]
            fn avx2($($argument: $type),*) { $kernel::<super::x86::Avx2>($($argument),*) }
            match isa.level() {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: an `Isa` exists only for features that were detected.
                Level::Avx512Vnni => unsafe { avx512_vnni($($argument),*) },
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as above.
                Level::Avx512 => unsafe { avx512($($argument),*) },
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as above.
                Level::Avx2 => unsafe { avx2($($argument),*) },
                Level::Portable => $kernel::<Portable>($($argument),*),
            }
        }
    };
}
pub(super) use dispatch;
