# Installs gpu-setup and runs `gpu-setup install` with this script's arguments, in the active environment or,
# if none is active, in .\.venv. $env:PYTHON names the interpreter to make that with.
# Python runs with -I, so that it imports nothing from the working folder. gpu-setup's children still get PYTHONPATH.
$root = Split-Path -Parent $PSScriptRoot

function Stop-With([string]$message) {
    [Console]::Error.WriteLine($message)
    exit 1
}

function Test-Python([string]$python, [string[]]$words) {
    if (-not (Get-Command $python -ErrorAction SilentlyContinue)) { return $false }
    & $python -I @words *> $null
    return $LASTEXITCODE -eq 0
}

function Test-Recent([string]$python) {
    Test-Python $python '-c', 'import sys; sys.exit(sys.version_info < (3, 10) or sys.maxsize < 2**32)'
}

function Find-Python([string]$folder) {
    'Scripts/python.exe', 'python.exe', 'bin/python' | ForEach-Object { Join-Path $folder $_ } |
        Where-Object { Test-Path -LiteralPath $_ } | Select-Object -First 1
}

function Initialize-Venv([string]$folder) {
    if (Find-Python $folder) { return }
    $base = $env:PYTHON, 'python', 'py', 'python3' | Where-Object { $_ -and (Test-Recent $_) } | Select-Object -First 1
    if (-not $base) { Stop-With 'gpu-setup needs a 64-bit Python 3.10 or later: winget install Python.Python.3.13' }
    & $base -I -m venv $folder
    if ($LASTEXITCODE) { Stop-With "Could not make $folder." }
}

$environment = $env:VIRTUAL_ENV, $env:CONDA_PREFIX | Where-Object { $_ } | Select-Object -First 1
if (-not $environment) {
    $environment = Join-Path $PWD.Path '.venv'
    Initialize-Venv $environment
    [Console]::Error.WriteLine("Using $environment; activate it with: .venv\Scripts\Activate.ps1")
}
$target = Find-Python $environment
if (-not $target) { Stop-With "$environment has no Python. Deactivate it, or make it again." }

$tool = $target
if (-not ((Test-Recent $tool) -and ((Test-Python $tool '-m', 'pip', '--version') -or (Test-Python $tool '-m', 'ensurepip')))) {
    # The environment is too old for the tool, or cannot get a pip, so the tool lives beside the checkout.
    Initialize-Venv (Join-Path $root '.venv-tool')
    $tool = Find-Python (Join-Path $root '.venv-tool')
}
& $tool -I -m pip install -qq --disable-pip-version-check $root
if ($LASTEXITCODE) { exit $LASTEXITCODE }
& $tool -I -m gpu_setup install --python $target @args
exit $LASTEXITCODE
