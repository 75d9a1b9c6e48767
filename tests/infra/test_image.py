import json
import sys


def test_the_dockerfile_and_its_shell_lines_pass_their_linters(infra, tool, instructions):
    assert tool("dockerfile-utils", "lint", infra / "Dockerfile") == ""
    lines = [" ".join(word for word in line.split(" ") if "--mount=" not in word) for line in instructions("RUN")]
    tool("shellcheck", "--shell=sh", "-", input="\n".join(lines))


def test_the_image_turns_off_all_the_telemetry_that_the_library_does(tool, image_variables):
    code = "import json, os; os.environ.clear(); import boxplace; print(json.dumps(dict(os.environ)))"
    switches = json.loads(tool(sys.executable, "-c", code))
    assert switches and switches.items() <= image_variables.items()
