# The last init container. Arguments: the text of run.sh, the grace period, the seconds to wait for
# peers, the gang's domain, and its hosts.
set -e
cp /bin/busybox /muster/busybox
printf '%s\n' "$1" >/muster/run
mkdir -p -m 777 /muster/code /muster/checkpoints /muster/state /muster/data
[ -d /muster/pip ] || mkdir -m 777 /muster/pip
[ -z "$STAGE" ] || printf '%s\n' "$STAGE" >/muster/stage
echo "$2" >/muster/grace
timeout=$3 domain=$4
shift 4
trap 'exit 143' TERM
eval "$FETCH_CODE"
until [ -z "$WAIT_FOR_CODE" ] || [ -e /muster/state/delivered ]; do sleep 0.1; done
until [ -z "$WAIT_FOR_SECRETS" ] || [ -e /muster/secrets/variables ]; do sleep 0.1; done
deadline=$(($(date +%s) + timeout))
for host; do
  # A peer that has already finished has no name any more. Muster then ends the wait.
  until [ -e /muster/state/open ] || nslookup "$host.$domain" 2>&1 | grep -q '^Name:'; do
    if [ "$(date +%s)" -gt $deadline ]; then
      said=$(nslookup "$host.$domain" 2>&1 | grep . | tail -n 1)
      # 69 is fate.py's _NO_PEER.
      echo "${host%-*} did not come up within ${timeout}s: $host.$domain does not resolve: $said"
      exit 69
    fi
    sleep 0.3
  done
done
