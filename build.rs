//! Compiles `proto/` with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_file("ttcc/v1/agent.proto")?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors"), compiler.encode_file_descriptor_set())?;
    let builder = tonic_prost_build::configure().btree_map(".").build_transport(false);
    builder.clone().compile_fds(compiler.file_descriptor_set())?;

    let etcd = protox::compile(["etcd/etcd.proto"], ["proto"])?;
    Ok(builder.build_server(false).compile_fds(etcd)?)
}
