//! The client.

fn main() -> std::process::ExitCode {
    ttcc::main::ttctl()
}
