//! `--export`.

/// Returns the part of `environment` that `--export` passes on. A variable that the list sets comes
/// last, and so wins.
pub fn exported(list: &str, mut environment: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    const LOGIN: [&str; 4] = ["HOME", "USER", "LOGNAME", "SHELL"];
    let (set, named): (Vec<_>, Vec<_>) = list.split(',').partition(|item| item.contains('='));
    if !named.iter().any(|name| name.eq_ignore_ascii_case("ALL")) {
        environment.retain(|variable| {
            let name = variable.split(|&byte| byte == b'=').next().unwrap_or_default();
            name.starts_with(b"SLURM")
                || name.starts_with(b"TTCC_")
                || named.iter().chain(&LOGIN).any(|kept| kept.as_bytes() == name)
        });
        // The default PATH starts with the directory of `srun`, so that the job can still call it.
        let ours = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .find(|dir| dir.join("srun").exists());
        let ours = ours.map(|dir| format!("{}:", dir.display())).unwrap_or_default();
        environment.insert(
            0,
            format!("PATH={ours}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
                .into(),
        );
    }
    environment.extend(set.into_iter().map(|item| item.as_bytes().into()));
    environment
}
