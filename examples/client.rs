//! Submits a job over gRPC and waits for it. It takes the arguments of `ttctl submit`.
//!
//!     cargo run --example client -- --time 10m -- echo hello

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), ttcc::Error> {
    let socket = std::env::var_os("TTCC_SERVER").map(std::path::PathBuf::from);
    let mut client = ttcc::Client::connect(socket.as_deref()).await?;
    let id = client.submit(std::env::args_os().skip(1)).await?;
    println!("job {id} {}", client.wait(&id).await?);
    Ok(())
}
