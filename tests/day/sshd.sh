# Runs in new user and mount namespaces, where its user has a shell. Serves on port $1 of the loopback.
set -e
echo "git:x:$(id -u):$(id -g)::$PWD:/bin/sh" >passwd
mount --bind passwd /etc/passwd
cat >sshd_config <<END
ListenAddress 127.0.0.1:$1
HostKey $PWD/host
AuthorizedKeysFile $PWD/authorized_keys
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
AcceptEnv GIT_PROTOCOL
END
exec setpriv --inh-caps -all --ambient-caps -all /usr/sbin/sshd -D -e -f "$PWD/sshd_config" 2>&1
