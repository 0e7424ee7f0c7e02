#!/bin/sh
# Runs Garage as an S3 server of one node, with the bucket `tunefleet`. Only S3 itself listens beyond loopback.
#
#   AWS_ACCESS_KEY_ID=GK$(openssl rand -hex 12) AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 32) s3-server.sh FOLDER HOST:PORT
#
# What has been run: a job on Garage 2.2 from conda-forge, across a restart. `scripts/check-platforms garage` does that.
set -eu
folder=$1
umask 077
mkdir -p "$folder"
export GARAGE_CONFIG_FILE="$folder/garage.toml" RUST_LOG=warn
cat >"$GARAGE_CONFIG_FILE" <<END
metadata_dir = "$folder/meta"
data_dir = "$folder/data"
db_engine = "sqlite"
metadata_fsync = true
data_fsync = true
replication_factor = 1
rpc_bind_addr = "127.0.0.1:3901"
rpc_public_addr = "127.0.0.1:3901"
rpc_secret = "$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"

[s3_api]
s3_region = "us-east-1"
api_bind_addr = "$2"
END

garage server &
server=$!
trap 'kill "$server" 2>/dev/null; wait' EXIT
trap exit TERM INT
until garage status >/dev/null 2>&1; do
    kill -0 "$server"
    sleep 0.5
done

if garage status | grep -q 'NO ROLE'; then
    garage layout assign --zone here --capacity 1T "$(garage node id --quiet | cut -d@ -f1)" >/dev/null
    garage layout apply --version 1 >/dev/null
fi
garage bucket info tunefleet >/dev/null 2>&1 || garage bucket create tunefleet >/dev/null
garage key info "$AWS_ACCESS_KEY_ID" >/dev/null 2>&1 ||
    garage key import --yes "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY" >/dev/null
garage bucket allow tunefleet --read --write --key "$AWS_ACCESS_KEY_ID" >/dev/null
echo "the bucket tunefleet is ready at $2"
wait "$server"
