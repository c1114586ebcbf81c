exec 3<>"/dev/tcp/127.0.0.1/$TOPROPE_BRIDGE_PORT" 4<>"/dev/tcp/127.0.0.1/$TOPROPE_BRIDGE_PORT" || exit 255
pass=$TOPROPE_BRIDGE_PASS
printf "%s\0" "$pass" ssh "$$" "$(($# + 1))" "${GIT_PROTOCOL-}" "$@" >&3
read -r answer <&3
[ "$answer" = ok ] || { echo "toprope: ${answer:-the bridge to ssh failed}" >&2; exit 255; }
printf "%s\0" "$pass" ssh "$$" 0 >&4
cat <&0 >&4 3<&- &
exec cat <&3 4>&-
