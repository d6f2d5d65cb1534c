# Tries newer releases, and proposes the new locks if no affected cell fails.
#
# It needs the secret UPGRADE_TOKEN, with write access to contents and pull requests. Or else turn on
# "Allow GitHub Actions to create and approve pull requests", and approve each gate's run by hand.
name: Upgrade

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
    inputs:
      requirement:
        description: A requirement such as jax==0.12.2, or a package's name. By default, everything.
        type: string

permissions: {}

concurrency:
  group: upgrade

defaults:
  run:
    shell: bash

env:
  REQUIREMENT: ${{ inputs.requirement || 'latest' }}

jobs:
  # This runs releases that nobody has looked at, so it can't write to the repository.
  verify:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    permissions:
      contents: read
    outputs:
      changed: ${{ steps.changes.outputs.changed }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Free the disk
        run: .github/scripts/free-disk.sh 40
      - name: Try the upgrade
        run: ./nox -s gate -- --upgrade "$REQUIREMENT" --apply > report.md
      - name: Show the report
        if: always()
        run: |
          if [[ -s report.md ]]; then
            cat report.md
          else
            echo "The upgrade stopped before it had a report. The log says why."
          fi >> "$GITHUB_STEP_SUMMARY"
      - name: Collect the changes
        id: changes
        run: |
          git add --all -- envs 'compat_matrix.*' README.md docs
          git diff --cached --no-renames > upgrade.patch
          if [[ -s upgrade.patch ]]; then
            echo changed=true >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/upload-artifact@v7
        if: steps.changes.outputs.changed
        with:
          name: upgrade
          path: |
            report.md
            upgrade.patch

  propose:
    needs: verify
    if: needs.verify.outputs.changed
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: upgrade
          path: ${{ runner.temp }}/upgrade
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ secrets.UPGRADE_TOKEN || github.token }}
        run: |
          found="$RUNNER_TEMP/upgrade"
          branch="upgrade/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          title="Upgrade the locks: $REQUIREMENT"

          git switch --create "$branch"
          git apply --index --include='envs/*' --include='compat_matrix.*' --include=README.md \
            --include='docs/*.md' "$found/upgrade.patch"
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "$title" \
            --message "No affected cell failed. The matrix shows any that was locked but not tested."
          gh auth setup-git
          git push origin "$branch"

          # A body holds 65,536 characters at most.
          {
            head --bytes 60000 "$found/report.md"
            printf '\n\n[The whole report, and the log](%s)\n' \
              "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          } > body.md
          if ! gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title "$title" --body-file body.md; then
            git push origin --delete "$branch"
            echo "::error::Set the secret UPGRADE_TOKEN, or allow Actions to create pull requests in the repository's settings."
            exit 1
          fi
