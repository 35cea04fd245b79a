//! A job script: mending what editors do to it, and reading its `#TTCC` and `#SBATCH` lines.

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

use super::options::Options;
use crate::config::decode;
use crate::model::{Invalid, invalid, printable, quoted};

const MAX_DIRECTIVES: usize = 1000;

// The options on one `#TTCC` or `#SBATCH` line. A doc comment here would become help text.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct DirectiveLine {
    #[command(flatten)]
    options: Options,
}

/// Whether these bytes are a compiled program, or anything else that is not text.
pub fn is_binary(bytes: &[u8]) -> bool {
    encoding_rs::Encoding::for_bom(bytes).is_none() && bytes.iter().take(64).any(|&byte| byte == 0)
}

/// Undoes UTF-16, a byte-order mark and Windows line ends, none of which a shell can run. Any
/// other script stays exactly as it is.
pub fn mend(script: Vec<u8>) -> Vec<u8> {
    let script = match encoding_rs::Encoding::for_bom(&script) {
        Some((encoding, mark)) if encoding == encoding_rs::UTF_8 => script[mark..].to_vec(),
        Some(_) => decode(&script).into_owned().into_bytes(),
        None => script,
    };
    let ending = script.iter().position(|byte| b"\r\n".contains(byte));
    if ending.is_none_or(|at| script[at] == b'\n') {
        return script;
    }
    let lone_cr = !script.contains(&b'\n');
    let mended = |(at, &byte): (usize, &u8)| match byte {
        b'\r' if lone_cr => Some(b'\n'),
        b'\r' if script.get(at + 1).is_none_or(|&next| next == b'\n') => None,
        other => Some(other),
    };
    script.iter().enumerate().filter_map(mended).collect()
}

/// Reads the options from the comments at the top of the script that start with one of `marks`. A
/// later line overrides an earlier one.
pub fn read(name: &str, script: &[u8], marks: &[&str]) -> Result<Options, Invalid> {
    let lines = script.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
    let header = lines.take_while(|(line, _)| line.is_empty() || line.starts_with(b"#"));
    let directives = header.filter_map(|(line, number)| {
        let rest = marks.iter().find_map(|mark| line.strip_prefix(mark.as_bytes()))?;
        rest.first().is_some_and(u8::is_ascii_whitespace).then_some((rest, number))
    });
    let mut options = Options::default();
    for (count, (line, number)) in directives.enumerate() {
        let parsed = if count < MAX_DIRECTIVES {
            parse(&decode(line))
        } else {
            Err(format!("use at most {MAX_DIRECTIVES} directives"))
        };
        options = parsed.map_err(|why| invalid!("{name}:{number}: {why}"))?.over(options);
    }
    Ok(options)
}

fn parse(line: &str) -> Result<Options, String> {
    let words = shlex::split(line).ok_or("a quote is never closed: close it")?;
    DirectiveLine::try_parse_from(words).map(|line| line.options).map_err(|error| {
        match (error.kind(), error.get(ContextKind::InvalidArg)) {
            (ErrorKind::UnknownArgument, Some(word)) => format!(
                "{} is not an option that ttcc knows: see `ttctl submit --help`, or for all of Slurm's use sbatch",
                quoted(&word.to_string())
            ),
            _ => {
                let text = error.to_string();
                let cause =
                    text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
                printable(&cause.split_whitespace().collect::<Vec<_>>().join(" ")).into()
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Gpus, Memory, Millis};

    const SCRIPT: &str = "#!/bin/sh\n#SBATCH -J 'a b' --gres=gpu:t4:2 -t 5 # note\n\n##SBATCH --bogus\n\
                          #TTCC --time 1h --mem=1G\necho\n#TTCC --mem 2G\n";

    #[test]
    fn later_lines_win_and_the_first_command_ends_the_directives() {
        let options = read("job.sh", SCRIPT.as_bytes(), &["#TTCC", "#SBATCH"]).unwrap();
        assert_eq!(options.name.as_deref(), Some("a b"));
        assert_eq!(options.resources().unwrap().gpus, Gpus(2000));
        assert_eq!(
            (options.time.unwrap().0, options.mem),
            (Some(Millis::hours(1)), Some(Memory::GIB))
        );
    }

    #[test]
    fn a_script_saved_on_another_system_is_mended() {
        let windows = format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [utf16, windows.into_bytes(), SCRIPT.replace('\n', "\r").into_bytes()] {
            assert!(!is_binary(&saved));
            assert_eq!(mend(saved), SCRIPT.as_bytes());
        }
        assert_eq!(mend(b"a\nb\r\n".to_vec()), b"a\nb\r\n");
    }

    #[test]
    fn an_error_names_the_line_and_the_option() {
        let error =
            |script: &str| read("job.sh", script.as_bytes(), &["#TTCC", "#SBATCH"]).unwrap_err().0;
        assert!(
            error("#!/bin/sh\n#SBATCH --bogus=1")
                .starts_with("job.sh:2: '--bogus' is not an option")
        );
        assert!(
            error("#TTCC --mem 4X").starts_with("job.sh:1: invalid value '4X' for '--mem <SIZE>'")
        );
    }
}
