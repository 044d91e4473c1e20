"""A contract for import-linter, whose own can't match a name by its first character."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """A module whose name starts with an underscore may be imported only from within its own package."""

    def check(self, graph, verbose):
        found = [
            f"{importer} imports {module}"
            for module in sorted(graph.modules)
            for package, _, name in [module.rpartition(".")]
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if name.startswith("_") and not f"{importer}.".startswith(f"{package}.")
        ]
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check):
        for line in check.metadata["found"]:
            output.print_error(line)
