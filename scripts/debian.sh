# Unpacks Debian's packages into the build folder, with no root and no change to the system.
# A script sources this from the repository's root.

mkdir -p "${CARGO_TARGET_DIR:-target}"
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)

need() {
    command -v "$1" >/dev/null || { echo "This check needs $1 on PATH$2." >&2; exit 1; }
}

# It keeps lists of packages of its own.
apt() {
    apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

# `unpack NAME FOLDER PROGRAM...` fills $target/NAME with FOLDER of the package NAME. If a PROGRAM is
# missing there, it adds the package of that name, since releases of Debian split them differently.
unpack() (
    name=$1 folder=$2
    shift 2
    echo "Unpacking Debian's $name into $target/$name"
    rm -rf "${target:?}/$name" "$target/$name.new"
    mkdir -p "$target/$name.new/lists/partial" "$target/$name.new/cache"
    cd "$target/$name.new"
    apt update
    for package in "$name" "$@"; do
        if [ ! -x "files/$folder/$package" ]; then
            apt download "$package"
            dpkg-deb -x "$package"_*.deb files
        fi
    done
    cd "$target"
    mv "$name.new/files/$folder" "$name"
    rm -rf "$name.new"
)
