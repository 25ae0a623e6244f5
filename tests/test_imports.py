"""import-linter keeps the layers. This keeps circles small inside each of them."""

import grimp


def test_no_circle_of_imports_spans_folders_or_more_than_three_files():
    graph = grimp.build_graph("modhost", "modhost_worker", "modhost_abi", cache_dir=None)
    for module in graph.modules:
        circle = graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
        circle.add(module)
        assert len(circle) <= 3, circle
        assert len({each.rpartition(".")[0] for each in circle}) == 1, circle
