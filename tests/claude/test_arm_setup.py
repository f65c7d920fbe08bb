from abkit.claude import arm_setup
from abkit.experiment.config import read_experiment


def test_rules_as_text_and_in_a_file_are_joined_since_the_cli_would_keep_only_one(project):
    (project.folder / "rules.md").write_text("From the file.")
    project.treat(append_system_prompt="As text.", append_system_prompt_file="rules.md")
    assert arm_setup.read_setup(read_experiment(project.folder), "B").rules == "As text.\n\nFrom the file."
