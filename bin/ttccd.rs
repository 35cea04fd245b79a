//! The controller.

// Only this file names it, since linking it is enough to change a process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // It has turned huge pages off for the process, and every job would inherit that.
    _ = nix::sys::prctl::set_thp_disable(false);
    // Memory that is kept for a while ends up pinned by small things that last.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    ttcc::main::ttccd()
}
