# Runs inside a job, as its user, and serves one ssh connection on the standard streams.
set -eu
sshd=$(PATH=/usr/sbin:/usr/bin:$PATH command -v sshd) || {
    echo "ttctl: this job's node has no sshd: ask an administrator to install openssh-server" >&2
    exit 127
}
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
ssh-keygen -q -t ed25519 -N '' -f "$dir/key"
user=$(id -un)
# An sshd that is root will not start without this, which its own service would have made.
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd

# sshd gives a session none of its own variables, so those that describe the lease are named to it.
lease=$(env | grep -E '^((TTCC|SLURM|SLURMD|CUDA|ROCR|HIP|OMP)_[A-Z0-9_]*|TMPDIR|PATH)=[^"\\]*$' | sed 's/.*/"&"/' | tr '\n' ' ')

cat >"$dir/config" <<CONFIG
HostKey "$dir/key"
AllowUsers "$user"
AuthenticationMethods publickey
AuthorizedKeysFile none
AuthorizedKeysCommand /bin/echo %t %k
AuthorizedKeysCommandUser "$user"
UsePAM no
PidFile none
LogLevel FATAL
Subsystem sftp internal-sftp
SetEnv $lease
CONFIG
"$sshd" -i -e -f "$dir/config"
