//! The controller.

fn main() -> std::process::ExitCode {
    ttcc::main::ttccd()
}
