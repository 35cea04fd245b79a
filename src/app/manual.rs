//! Man pages and shell completions, for packages.

use std::io;
use std::path::Path;

use clap::Command;
use clap_complete::Shell;

/// Under `share`, as they would be under `/usr/share`.
pub fn write(commands: [Command; 3], share: &Path) -> io::Result<()> {
    let dir = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    for mut command in commands {
        let name = command.get_name().to_owned();
        clap_mangen::generate_to(command.clone(), dir("man/man1")?)?;
        let scripts = [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ];
        for (shell, place, file) in scripts {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            std::fs::write(dir(place)?.join(file), script)?;
        }
    }
    Ok(())
}
