name: addons

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  ADDON_PATH: addons
  ADDONMGR_SOURCE: ${{ vars.ADDONMGR_SOURCE }}

jobs:
  # It has no kubeconfig and no key.
  review:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          # `diff --base` reads the target branch.
          fetch-depth: 0
          persist-credentials: false
      - name: Install
        run: pipx install "addonmgr[sandbox] @ $ADDONMGR_SOURCE"
      - name: Validate
        run: addonmgr validate --sandbox
      - name: Compare
        if: github.event_name == 'pull_request'
        run: |
          addonmgr diff --base "origin/$GITHUB_BASE_REF" -o markdown > review.md || test $? = 1
          cat review.md >> "$GITHUB_STEP_SUMMARY"
      - name: Comment
        # A fork's token may not comment. Its summary is on the run's page.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: gh pr comment "$PULL_REQUEST" --body-file review.md --edit-last --create-if-none

  deliver:
    if: github.event_name == 'push'
    needs: review
    runs-on: ubuntu-24.04
    strategy:
      # One cluster at a time, and a failure stops the rest.
      max-parallel: 1
      matrix:
        profile: [dev, staging, prod]
    environment: ${{ matrix.profile }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install
        run: pipx install "addonmgr @ $ADDONMGR_SOURCE"
      - name: Deliver
        env:
          PROFILE: ${{ matrix.profile }}
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          (umask 077; printenv KUBECONFIG_TEXT > "$RUNNER_TEMP/kubeconfig")
          addonmgr sync --kubeconfig "$RUNNER_TEMP/kubeconfig" --name addons --profile "$PROFILE" \
            --release "$GITHUB_RUN_NUMBER" --wait --timeout 10m
