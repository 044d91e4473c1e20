PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-quick docs notebooks lint format benchmark scores bandit-benchmark regret intervals log-benchmark
.PHONY: test-oldest memory crashes races deep-sea pixels pong offline-scores replay-benchmark large-logs catalog pages
.PHONY: abilities time-to-score

demo: $(INSTALLED)
	@$(BIN)/tfrl train sac Pendulum-v1 --steps 8000 --seed 0 --episodes 100 --out runs/demo --overwrite

test: $(INSTALLED)
	$(BIN)/pytest -q

test-quick: $(INSTALLED)
	$(BIN)/pytest -q -m "not slow"

test-oldest:
	$(PYTHON) -m venv .venv/oldest
	sed -n '/^install_requires/,/^$$/s/^ *\([a-z0-9-]*\).*>=\(.*\)/\1==\2.*/p' setup.cfg > .venv/oldest/versions.txt
	.venv/oldest/bin/python -m pip install --quiet -c .venv/oldest/versions.txt -e ".[dev]"
	.venv/oldest/bin/pytest -q

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . runs/docs
	@echo "Open runs/docs/docs/index.html"

notebooks: $(INSTALLED)
	mkdir -p runs/notebooks
	cp notebooks/*.ipynb runs/notebooks
	$(BIN)/jupyter-execute --inplace runs/notebooks/*.ipynb

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py

memory: $(INSTALLED)
	$(BIN)/python benchmarks/memory.py

scores: $(INSTALLED)
	$(BIN)/python benchmarks/scores.py

bandit-benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/bandit_speed.py

regret: $(INSTALLED)
	$(BIN)/python benchmarks/regret.py $(if $(DATA),--data "$(DATA)")

catalog: $(INSTALLED)
	$(BIN)/python benchmarks/catalog.py $(if $(DATA),--data "$(DATA)")

pages: $(INSTALLED)
	$(BIN)/python benchmarks/pages.py

intervals: $(INSTALLED)
	$(BIN)/python benchmarks/intervals.py

log-benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/log_speed.py

large-logs: $(INSTALLED)
	$(BIN)/python benchmarks/large_logs.py

crashes: $(INSTALLED)
	$(BIN)/python benchmarks/crashes.py

races: $(INSTALLED)
	$(BIN)/python benchmarks/races.py

deep-sea: $(INSTALLED)
	$(BIN)/python benchmarks/deep_sea.py

pixels: $(INSTALLED)
	$(BIN)/python benchmarks/pixels.py

time-to-score: $(INSTALLED)
	$(BIN)/python benchmarks/time_to_score.py

abilities: $(INSTALLED)
	$(BIN)/python -m pip install --quiet gymnasium-robotics "mujoco==3.3.*"
	$(BIN)/python benchmarks/abilities.py

pong: $(INSTALLED)
	$(BIN)/python benchmarks/pong.py

offline-scores: $(INSTALLED)
	$(BIN)/python benchmarks/offline_scores.py "$(DATA)"

replay-benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/replay_speed.py

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	@touch $@
