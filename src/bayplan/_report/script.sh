# A plan by bayplan. Its steps are at the end, and each is checked before the next begins.
# If it stops, it opens the nodes that it has closed and not yet drained.
#
# Arguments go to kubectl, as in --context prod. It reads these variables:
#   TIMEOUT       seconds that one wait may last (900)
#   INTERVAL      seconds between two looks (2)
#   ADD_NODES     a program that adds nodes, called with a count and their labels
#   REMOVE_NODES  a program that removes drained nodes, called with their names
# Without the last two, the script waits for you or an autoscaler.
set -euo pipefail

: "${TIMEOUT:=900}" "${INTERVAL:=2}"
cordoned='' steering='' current=0

# Prints: node, Ready, and the keys of its taints, with "cordoned" among them if it is.
NODES='{{range .items}}{{.metadata.name}} {{range .status.conditions}}
  {{- if eq .type "Ready"}}{{.status}}{{end}}{{end}}.{{if .spec.unschedulable}} cordoned{{end}}
  {{- range .spec.taints}} {{.key}}{{end}} {{"\n"}}{{end}}'
# Prints: controller, namespace, name, uid, node or -, phase, Ready. DaemonSets' pods stay anyway.
PODS='{{range $pod := .items}}{{range .metadata.ownerReferences}}
  {{- if and .controller (ne .kind "DaemonSet") (ne .kind "Node")}}{{.uid}} {{with $pod}}
  {{- .metadata.namespace}} {{.metadata.name}} {{.metadata.uid}} {{or .spec.nodeName "-"}} {{""}}
  {{- if .metadata.deletionTimestamp}}Terminating{{else}}{{.status.phase}}{{end}} {{""}}
  {{- range .status.conditions}}{{if eq .type "Ready"}}{{.status}}{{end}}{{end}}{{"\n"}}
  {{- end}}{{end}}{{end}}{{end}}'

k() { kubectl ${kubectl_flags[@]+"${kubectl_flags[@]}"} "$@"; }
say() { printf '%s\n' "$*"; }
stop() { say "$*" >&2; exit 1; }
nodes() { k get nodes -o go-template="$NODES" "$@"; }
pods() { k get pods -o go-template="$PODS" "$@"; }
has_line() { grep -qxF -e "$2" <<<"$1"; }
step() { current=$1; shift; say "step $current of $steps: $*"; "$@"; }

# Waits until a command succeeds. A long wait does not keep the cluster's nodes closed.
await() {
  local what=$1 since=$SECONDS
  shift
  until "$@"; do
    ((SECONDS - since < TIMEOUT)) || stop "waited $TIMEOUT s in vain for $what"
    ((SECONDS - since < 10)) || [[ $1 == is_placed ]] || steer_to
    sleep "$INTERVAL"
  done
}

expect_nodes() {
  local node
  known=$(nodes | cut -d' ' -f1)
  for node; do
    has_line "$known" "$node" || stop "there is no node $node: the plan is old, or for another cluster"
  done
}

cordon() {
  local node open
  open=$(nodes | awk '!/ cordoned / {print $1}')
  for node; do
    if has_line "$open" "$node"; then cordoned+=$node$'\n'; fi
  done
  k cordon -- "$@"
}

# All pods of the namespaces of those in $leaving.
neighbours() {
  local namespace
  for namespace in $(cut -d' ' -f2 <<<"$leaving" | sort -u); do
    pods --namespace "$namespace" || return
  done
}

# Whether the pods in $leaving are gone, and their controllers have as many placed and as many
# ready pods as in $before.
are_replaced() {
  local now
  now=$(neighbours) || return
  printf '%s\n' "$leaving" = "$before" = "$now" | awk '
    $0 == "=" { part++; next }
    !NF { next }
    !part { leaving[$4]; if ($6 ~ /Pending|Running/) controllers[$1]; next }
    part == 2 && $4 in leaving { missing = 1 }
    $5 == "-" || $6 ~ /Terminating|Failed/ || ($6 == "Succeeded" && $4 in leaving) { next }
    { sign = part == 1 ? 1 : -1; placed[$1] += sign }
    $7 == "True" || $6 == "Succeeded" { ready[$1] += sign }
    END { for (c in controllers) if (placed[c] > 0 || ready[c] > 0) missing = 1; exit missing }'
}

drain() {
  local flag=$1 node
  shift
  steer_to
  cordon "$@"
  leaving=$(for node; do pods --all-namespaces --field-selector "spec.nodeName=$node" || exit; done)
  before=$(neighbours)
  k drain --ignore-daemonsets "$flag" --timeout "${TIMEOUT}s" -- "$@"
  await "the evicted pods' replacements" are_replaced
  for node; do cordoned=$(grep -vxF -e "$node" <<<"$cordoned" || true)$'\n'; done
}

# Ten nodes at a time: past that, kubectl slows down to five requests a second.
taint() {
  local names=$1 some status=0
  shift
  while read -ra some; do
    ((${#some[@]} == 0)) || k taint nodes "${some[@]}" "$@" </dev/null >/dev/null || status=1
  done < <(xargs -n 10 <<<"$names")
  return "$status"
}

# Taints every node but the one named. Without a name, takes the taint off all.
steer_to() {
  [[ $# = 1 || $steering ]] || return 0
  steering=yes
  local all close open
  all=$(nodes) || return
  close=$(awk -v t=" $steering_taint " -v n="${1-}" 'n != "" && $1 != n && !index($0, t) {print $1}' <<<"$all")
  open=$(awk -v t=" $steering_taint " -v n="${1-}" '(n == "" || $1 == n) && index($0, t) {print $1}' <<<"$all")
  taint "$close" "$steering_taint:NoSchedule" --overwrite || return
  taint "$open" "$steering_taint-" || return
  steering=${1-}
}

evict() {
  printf '{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"%s"}}' "$2" |
    k create --raw "/api/v1/namespaces/$1/pods/$2/eviction${3-}" -f - >/dev/null
}

# Whether the controller of the pod in $leaving has a new pod with a node. Sets $replacement.
is_placed() {
  local now
  now=$(neighbours) || return
  read -r replacement landed < <(printf '%s\n' "$before" = "$now" | awk -v c="${leaving%% *}" '
    $0 == "=" { part++; next }
    !part { old[$4]; next }
    $1 == c && !($4 in old) && $5 != "-" { print $3, $5 }')
}

move() {
  local namespace=$1 name=$2 from=$3 to=$4
  leaving=$(pods --namespace "$namespace" --field-selector "metadata.name=$name,spec.nodeName=$from")
  [[ $leaving ]] || stop "there is no pod $namespace/$name on $from: the plan is old"
  await "a budget to let $name go" evict "$namespace" "$name" '?dryRun=All'
  before=$(neighbours)
  steer_to "$to"
  evict "$namespace" "$name"
  await "the replacement of $name to get a node" is_placed
  [[ $landed == "$to" ]] || stop "the replacement of $name went to $landed, not to $to"
  await "the replacement of $name to be ready" are_replaced
}

# Whether as many nodes with these labels are new and ready. Sets $arrived.
have_arrived() {
  local node ready
  ready=$(nodes --selector "$2" |
    awk '$2 == "True." && !/ cordoned | node\.(cloudprovider\.)?kubernetes\.io\// {print $1}') || return
  arrived=()
  for node in $ready; do
    has_line "$known" "$node" || ((${#arrived[@]} == $1)) || arrived+=("$node")
  done
  ((${#arrived[@]} == $1))
}

add_nodes() {
  steer_to
  if [[ ${ADD_NODES-} ]]; then "$ADD_NODES" "$@"; else say "add $1 node(s) with the labels $2"; fi
  await "the new nodes" have_arrived "$@"
  known+=$(printf '\n%s' "${arrived[@]}")
}

are_gone() {
  local left
  left=$(k get nodes --ignore-not-found -o name -- "$@") && [[ -z $left ]]
}

remove_nodes() {
  steer_to
  if [[ ${REMOVE_NODES-} ]]; then "$REMOVE_NODES" "$@"; else say "remove the drained node(s) $*"; fi
  await "the nodes to be removed" are_gone "$@"
}

finish() {
  local status=$?
  trap '' HUP INT PIPE TERM
  set +e
  steer_to || steer_to ||
    { status=1; say "to undo the steering, run: kubectl taint nodes --all $steering_taint-" >&2; }
  if ((status)); then
    [[ -z ${cordoned//$'\n'/} ]] || k uncordon -- $cordoned
    say "stopped at step $current of $steps" >&2
  else
    say "done"
  fi
  exit "$status"
}

main() {
  kubectl_flags+=("$@")
  trap finish EXIT
  trap 'exit 1' HUP INT PIPE TERM
  plan
}
