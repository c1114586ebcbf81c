# Runs in new user, mount and network namespaces, with no way out. Gives them addresses, names and servers.
set -e
ip link set lo up
for address in 203.0.113.1/32 10.9.0.1/32; do ip address add $address dev lo; done
printf '127.0.0.1 localhost\n203.0.113.1 hosts.example.test\n127.0.0.1 looped.example.test\n' >hosts
echo 'nameserver 127.0.0.1' >resolv.conf
mount --bind hosts /etc/hosts
mount --bind resolv.conf /etc/resolv.conf
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
$new -subj /CN=lab -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
$new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
  -addext basicConstraints=CA:FALSE -addext 'subjectAltName=DNS:*.example.test,DNS:*.good.example.test,DNS:github.com,DNS:api.github.com,IP:203.0.113.1'
: >log
exec node servers.js
