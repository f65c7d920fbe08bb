EXPERIMENT ?= $name
# Where a machine with no local.mk gets abkit: a git URL or a wheel.
ABKIT_SOURCE ?= $source
PYTHON := .venv/bin/python
-include local.mk
READY := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/.ready)
# Taken only from the command line, since a shell may export CLUSTER for something else.
CLUSTER :=
NOTEBOOK := $(PYTHON) -m abkit notebook $(if $(YES),--yes)

.PHONY: help screen plan collect lab report

help: ## List the targets (EXPERIMENT=name picks a folder under data/)
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  make %-8s %s\n", $$$$1, $$$$2}' Makefile

screen: $(READY) ## Write reports/screen.html from your Claude Code logs, for free (HISTORY=folder or summary)
	@$(NOTEBOOK) notebooks/screen.ipynb $(if $(HISTORY),"places=$(HISTORY)") -o reports/screen.html

plan: $(READY) ## Pilot, price the experiment and freeze the plan (asks first, unless YES=1)
	@$(NOTEBOOK) notebooks/plan.ipynb "experiment=data/$(EXPERIMENT)" -o "reports/$(EXPERIMENT)-plan.html"

collect: $(READY) ## Run the experiment (asks first, unless YES=1; CLUSTER=address runs it on Dask)
	@$(NOTEBOOK) notebooks/collect.ipynb "experiment=data/$(EXPERIMENT)" $(if $(CLUSTER),"cluster=$(CLUSTER)") -o "reports/$(EXPERIMENT)-collect.ipynb"

lab: $(READY) ## Open the notebooks in JupyterLab
	ABKIT_EXPERIMENT="$(CURDIR)/data/$(EXPERIMENT)" $(PYTHON) -m jupyterlab notebooks/explore.ipynb --ServerApp.root_dir=.

report: $(READY) ## Write reports/EXPERIMENT.html
	@$(NOTEBOOK) notebooks/report.ipynb "source=data/$(EXPERIMENT)" -o "reports/$(EXPERIMENT).html"

.venv/.ready:
	@test -n "$(ABKIT_SOURCE)" || { echo "Set ABKIT_SOURCE to abkit's git URL or wheel, or run abkit init here."; exit 2; }
	python3 -m venv .venv
	.venv/bin/pip install --quiet "$(ABKIT_SOURCE)"
	@touch $@
