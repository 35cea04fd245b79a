//! The two calls to NVML that `nvml-wrapper` loads and does not wrap.

use nvml_wrapper::Device;

/// The numbers by which the driver knows a MIG device within its card.
pub struct MigInstanceIds {
    pub gpu: u32,
    pub compute: u32,
}

pub fn mig_instance_ids(instance: &Device) -> Option<MigInstanceIds> {
    let library = instance.nvml().lib();
    let gpu_instance_id = library.nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let compute_instance_id = library.nvmlDeviceGetComputeInstanceId.as_ref().ok()?;
    let mut ids = MigInstanceIds { gpu: 0, compute: 0 };
    // SAFETY: the handle is valid while `instance` borrows its library, and each call writes only to
    // the number that it is given.
    let statuses = unsafe {
        [
            gpu_instance_id(instance.handle(), &raw mut ids.gpu),
            compute_instance_id(instance.handle(), &raw mut ids.compute),
        ]
    };
    (statuses == [0, 0]).then_some(ids)
}
