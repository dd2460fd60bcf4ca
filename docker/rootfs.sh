#!/usr/bin/env bash
# Usage: rootfs.sh BINARY FOLDER
# Gathers the image's files from this Debian system: the binary, the libraries that it links,
# the certificate authorities and the time zones. There is no shell among them.
set -euo pipefail
umask 022
binary=$1 root=$2

install -D --strip "$binary" "$root/usr/local/bin/walrelay"
install -D --mode 644 --target-directory "$root/usr/share/doc/walrelay" "$(dirname "$0")"/../LICENSE-*

ldd "$binary" | grep --only-matching '/[^ ]*' | xargs cp --parents --dereference --target-directory "$root"
cp --parents /etc/ssl/certs/ca-certificates.crt "$root"
cp --parents --recursive /usr/share/zoneinfo "$root"

# The terms of what was copied, and its versions where image scanners look for them.
mkdir -p "$root/var/lib/dpkg/status.d"
cp --parents --dereference /etc/os-release /etc/debian_version "$root"
for package in libc6 libgcc-s1 ca-certificates tzdata; do
    install -D --mode 644 "/usr/share/doc/$package/copyright" "$root/usr/share/doc/$package/copyright"
    dpkg --status "$package" >"$root/var/lib/dpkg/status.d/$package"
done

echo 'walrelay:x:65532:65532::/nonexistent:/nonexistent' >"$root/etc/passwd"
echo 'walrelay:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
