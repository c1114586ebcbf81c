#!/usr/bin/env bash
# Git's gpg inside a sandbox. toprope makes the signature outside.
[ "${2-}" = -bsau ] || exec gpg "$@"
exec 3<>"/dev/tcp/127.0.0.1/$TOPROPE_BRIDGE_PORT" || exit 2
{ printf '%s\0' "$TOPROPE_BRIDGE_PASS" sign "$3"; cat; printf '\0'; } >&3
read -r answer <&3
[ "$answer" = ok ] || { echo "toprope did not sign" >&2; exit 2; }
printf '\n[GNUPG:] SIG_CREATED \n' >&2
exec cat <&3
