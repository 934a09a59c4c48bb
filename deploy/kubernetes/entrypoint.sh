#!/bin/sh
# `entrypoint.sh --compile` builds the kernels into the image. `entrypoint.sh COMMAND...` runs a command with them.
set -eu
kernels=${POPSCALE_KERNELS:-/opt/popscale-kernels}

has() { grep -qw "$1" /proc/cpuinfo; }

# Numba keeps code for one exact CPU model, which an image cannot know. So it is built for two x86-64 levels.
use_level() {
  export NUMBA_CPU_NAME="x86-64-$1"
  case $1 in
    v3) export NUMBA_CPU_FEATURES=+avx,+avx2,+fma ;;
    v4) export NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl ;;
  esac
}

# Compiling means running, so the builder gives the levels that its own CPU has. Any other compiles at first use.
levels=$(has avx2 && echo v3; has avx512bw && echo v4; true)

if [ "$1" = --compile ]; then
  export NUMBA_CACHE_DIR="$kernels"
  for level in ${levels:-native}; do
    [ "$level" = native ] || use_level "$level"
    scratch=$(mktemp -d)
    popscale demo --quiet -o "$scratch/demo"
    printf '#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\n1\t1\t.\tA\tG\t.\t.\t.\tGT\t0/1\n' > "$scratch/one.vcf"
    popscale convert --quiet "$scratch/one.vcf" -o "$scratch/one.zarr"
    rm -r "$scratch"
  done
  chmod -R a+rX "$kernels"
  exit
fi

for level in $levels; do use_level "$level"; done
# Numba reads only from a cache that it can also write to. HOME serves Matplotlib and Dask.
HOME=$(mktemp -d)
cp -R "$kernels" "$HOME/kernels"
chmod -R u+w "$HOME/kernels"
export HOME NUMBA_CACHE_DIR="$HOME/kernels"
exec "$@"
