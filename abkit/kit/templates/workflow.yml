# Measures an experiment again when its results are stale, and spends at most its budget_usd on each date.
# It needs the secret ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN. The record and the page go to RESULTS_BRANCH.
name: @TITLE@

on:
  schedule:
    - cron: "17 3 1 * *" # monthly: may begin a new measurement
    - cron: "47 3 * * 1" # weekly: only resumes one that was cut off
  workflow_dispatch:

permissions:
  contents: write

concurrency: @TITLE@ # never two at once

defaults:
  run:
    shell: bash

env:
  EXPERIMENT: @EXPERIMENT@
  PAGE: @PAGE@
  RESULTS_BRANCH: @BRANCH@
  ABKIT_SOURCE: @SOURCE@ # abkit's git URL or wheel

jobs:
  measure:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tasks start from old commits
          submodules: recursive
          persist-credentials: false

      # Only the steps that name PUSH_TOKEN have it, and none of them runs the agent or its code.
      - name: Restore the earlier results
        env:
          PUSH_TOKEN: ${{ github.token }}
        run: |
          shopt -s nullglob
          cat >"$RUNNER_TEMP/git-with-token" <<'END'
          exec git -c credential.helper= -c credential.helper='!f() { echo username=abkit; echo "password=$PUSH_TOKEN"; }; f' "$@"
          END
          sh "$RUNNER_TEMP/git-with-token" ls-remote origin "refs/heads/$RESULTS_BRANCH" >"$RUNNER_TEMP/found"
          if [ -s "$RUNNER_TEMP/found" ]; then
            sh "$RUNNER_TEMP/git-with-token" fetch --quiet origin "+refs/heads/$RESULTS_BRANCH:refs/abkit/results"
            GIT_INDEX_FILE="$RUNNER_TEMP/index" sh -c 'git read-tree refs/abkit/results && git checkout-index --all --force'
          fi
          for folder in "$EXPERIMENT"-20??-??-??*; do # each date has the arms' files as they are committed now
            tar -C "$EXPERIMENT" -c --exclude=./{@STORED@} . | tar -C "$folder" -x --skip-old-files
          done
          cat >"$RUNNER_TEMP/keep-results" <<'END'
          set -euo pipefail
          shopt -s nullglob
          exec 9>"$RUNNER_TEMP/lock" && flock 9
          export GIT_INDEX_FILE="$RUNNER_TEMP/index-$$"
          # The record and the page hold no code. Transcripts, diffs and logs do, so they end with this machine.
          for path in "$EXPERIMENT"{,-20??-??-??*}/{@RECORD@} "$EXPERIMENT"-20??-??-??*/experiment.toml "$PAGE"; do
            if [ -f "$path" ]; then printf '%s\0' "$path"; fi
          done | git update-index --add -z --stdin
          tree=$(git write-tree)
          last=$(git rev-parse --quiet --verify refs/abkit/results || true)
          if [ -z "$last" ] || [ "$tree" != "$(git rev-parse "$last^{tree}")" ]; then
            last=$(git -c user.name=abkit -c user.email=abkit@users.noreply.github.com commit-tree -m Results ${last:+-p "$last"} "$tree")
            git update-ref refs/abkit/results "$last"
          fi
          sh "$RUNNER_TEMP/git-with-token" push --quiet origin "$last:refs/heads/$RESULTS_BRANCH"
          END
          bash "$RUNNER_TEMP/keep-results" # proves, before anything is spent, that results can be kept

      - name: Install abkit and the sandbox
        run: |
          command -v abkit || pipx install "${ABKIT_SOURCE:?Set ABKIT_SOURCE in this workflow.}"
          if ! command -v bwrap; then
            sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap
            sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          fi

      # Add steps here that install your project's toolchain, and the tool that is tested.

      - name: Install Claude Code
        run: |
          shopt -s nullglob
          latest=$EXPERIMENT version=latest finished=false
          for folder in "$EXPERIMENT"-20??-??-??*; do # one with no plan was refused, and must not be paid for
            if [ -f "$folder/plan.json" ]; then latest=$folder; fi
          done
          if abkit verdict "$latest" --json >"$RUNNER_TEMP/verdict" && ! grep -q '"reason": "unfinished"' "$RUNNER_TEMP/verdict"; then
            finished=true
          elif [ -f "$latest/plan.json" ]; then
            version=$(jq -r .cli_version "$latest/plan.json") # a collection must end with the version that it began with
          fi
          command -v claude || npm install --global "@anthropic-ai/claude-code@$version"
          printf 'LATEST=%s\nFINISHED=%s\n' "$latest" "$finished" >>"$GITHUB_ENV"

      - name: Keep the results every five minutes, in case the machine is lost
        env:
          PUSH_TOKEN: ${{ github.token }}
        run: |
          cat >"$RUNNER_TEMP/keep-often" <<'END'
          read -r token # so that it is in no file, and not in this process's environment
          exec </dev/null
          while sleep 1 && [ -e "$RUNNER_TEMP/keep-often" ]; do
            if ((SECONDS > 300)); then SECONDS=0 && PUSH_TOKEN=$token bash "$RUNNER_TEMP/keep-results"; fi
          done
          END
          printf '%s\n' "$PUSH_TOKEN" | env -u PUSH_TOKEN bash "$RUNNER_TEMP/keep-often" >/dev/null 2>&1 &

      - name: Collect, if the results are unfinished or stale
        timeout-minutes: 330 # leaves time to keep the results
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          CLAUDE_CODE_OAUTH_TOKEN: ${{ secrets.CLAUDE_CODE_OAUTH_TOKEN }}
          ONLY_RESUME: ${{ github.event.schedule == '47 3 * * 1' }}
        run: |
          if [ "$FINISHED" = true ]; then
            if [ "${ONLY_RESUME:-}" = true ]; then exit 0; fi
            status=0
            abkit check "$LATEST" --fail-if-stale || status=$?
            if [ "$status" != 4 ]; then exit "$status"; fi
            LATEST=$(abkit again "$LATEST")
            echo "LATEST=$LATEST" >>"$GITHUB_ENV"
          elif [ "${ONLY_RESUME:-}" = true ] && [ ! -f "$LATEST/ledger.jsonl" ]; then
            exit 0
          fi
          exec abkit collect "$LATEST" --yes

      - name: Write the page and the summary
        if: always() && env.LATEST != ''
        run: |
          shopt -s nullglob
          if [ -d "$LATEST/pending" ]; then abkit check "$LATEST" || true; fi # grades a run that was cut off
          measured=()
          for folder in "$EXPERIMENT" "$EXPERIMENT"-20??-??-??*; do
            if [ -f "$folder/results.csv" ]; then measured+=("$folder"); fi
          done
          if ((${#measured[@]})); then
            abkit verdict "${measured[@]}" | fold -s -w 110 | sed 's/^/    /' >>"$GITHUB_STEP_SUMMARY"
            # A page that was written with the transcripts says more than one without them.
            if [ -d "$LATEST/raw" ] || [ ! -f "$PAGE" ]; then abkit report "${measured[@]}" -o "$PAGE"; fi
          fi

      - name: Keep the results
        if: always() && env.LATEST != ''
        env:
          PUSH_TOKEN: ${{ github.token }}
        run: |
          rm -f "$RUNNER_TEMP/keep-often"
          bash "$RUNNER_TEMP/keep-results"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: ${{ env.PAGE }}
          if-no-files-found: ignore
