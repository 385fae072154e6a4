name: gpu-setup
description: Install the CPU build of PyTorch, checked and cached.
inputs:
  packages:
    description: Requirements besides torch, separated by spaces, such as "torch==2.8.0 torchvision".
    default: ""
  requirements:
    description: A requirements file.
    default: ""
  python:
    description: The interpreter or venv folder to install into.
    default: python
  mirror:
    description: A URL that stands for PyTorch's index.
    default: ""
outputs:
  cache-hit:
    description: Whether the wheels came from the cache.
    value: ${{ steps.cache.outputs.cache-hit }}
runs:
  using: composite
  steps:
    - id: key
      name: Work out the cache key
      shell: bash
      env:
        PACKAGES: ${{ inputs.packages }}
        GPU_SETUP_REQUIREMENT: ${{ inputs.requirements }}
        GPU_SETUP_PYTHON: ${{ inputs.python }}
        GPU_SETUP_MIRROR: ${{ inputs.mirror }}
        GPU_SETUP_CACHE_DIR: ${{ runner.temp }}/gpu-setup-cache
      # -I keeps the user's checkout, which may hold a venv.py or a packaging/, off sys.path. Children get PYTHONPATH.
      run: |
        python -I -m venv "$RUNNER_TEMP/gpu-setup"
        tool="$RUNNER_TEMP/gpu-setup/bin/python"
        [ -x "$tool" ] || tool="$RUNNER_TEMP/gpu-setup/Scripts/python.exe"
        "$tool" -I -m pip install -q --disable-pip-version-check "$GITHUB_ACTION_PATH"
        read -ra packages <<<"${PACKAGES//$'\n'/ }"
        key=$("$tool" -I -m gpu_setup export cache-key --cpu ${packages[@]+"${packages[@]}"})
        printf 'tool=%s\nkey=%s\n' "$tool" "${key%$'\r'}" >>"$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache@v5
      with:
        key: ${{ steps.key.outputs.key }}
        # Keep this to one path. In a container job the runner translates only the start of the value.
        path: ${{ runner.temp }}/gpu-setup-cache/gpu-setup-store
    - name: Install and verify
      shell: bash
      env:
        TOOL: ${{ steps.key.outputs.tool }}
        PACKAGES: ${{ inputs.packages }}
        GPU_SETUP_REQUIREMENT: ${{ inputs.requirements }}
        GPU_SETUP_PYTHON: ${{ inputs.python }}
        GPU_SETUP_MIRROR: ${{ inputs.mirror }}
        GPU_SETUP_CACHE_DIR: ${{ runner.temp }}/gpu-setup-cache
      run: |
        read -ra packages <<<"${PACKAGES//$'\n'/ }"
        "$TOOL" -I -m gpu_setup install --cpu ${packages[@]+"${packages[@]}"}
