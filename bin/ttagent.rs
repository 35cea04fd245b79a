//! The node agent.

fn main() -> std::process::ExitCode {
    ttcc::main::ttagent()
}
