//! The GPU, and what is missing if there is none.

use anyhow::{Result, bail};
use candle_core::Device;

#[cfg(not(feature = "cuda"))]
pub fn open() -> Result<(Device, u64)> {
    bail!("this trustbell was built without the `cuda` feature: build it with `--features cuda`")
}

// So that the program also starts where there is no driver, as on a cluster's login node.
#[cfg(feature = "cuda")]
crate::late::stubs!("cu");

/// The first visible device, and its free bytes.
#[cfg(feature = "cuda")]
pub fn open() -> Result<(Device, u64)> {
    use candle_core::cuda::cudarc::driver::result::{init, mem_get_info};
    use candle_core::cuda::cudarc::driver::sys::CUresult;

    if let Err(error) = bind(c"libcuda.so.1") {
        bail!("there is no NVIDIA driver on this machine ({error})");
    }
    // Printing these errors asks the driver for their text, so only their codes are shown.
    match init().map_err(|error| error.0) {
        Ok(()) => {}
        Err(CUresult::CUDA_ERROR_NO_DEVICE) => {
            bail!("NVIDIA's driver finds no device: check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
        }
        Err(CUresult::CUDA_ERROR_STUB_LIBRARY) => {
            bail!("there is no NVIDIA driver on this machine, only the toolkit's stub of it")
        }
        Err(code) => bail!("NVIDIA's driver does not start ({code:?}): check `nvidia-smi`"),
    }
    // TF32 has not passed the comparison of precisions.
    candle_core::cuda::set_gemm_reduced_precision_f32(false);
    let device = Device::new_cuda(0)?;
    Ok((device, mem_get_info()?.0 as u64))
}

/// While this is held, candle keeps the shapes that its kernels read on the device, and does not send them each time.
pub fn keep_shapes(device: &Device) -> impl Sized {
    #[cfg(feature = "cuda")]
    return device
        .as_cuda_device()
        .map(|device| device.enable_cuda_graph_htod_cache());
    #[cfg(not(feature = "cuda"))]
    device.is_cuda()
}
