import torch
from torch._dynamo import register_backend

GRAPHS = []


@register_backend
def counting(graph, inputs, **options):
    GRAPHS.append(graph)
    return graph.forward


def test_more_trials_compile_no_more_graphs(sweep, monkeypatch):
    compile_model = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **options: compile_model(model, backend="counting"))
    flags = "--seeds 0 --fast_path false --torch_compile --max_steps 2 --eval_steps 2"
    torch.compiler.reset()
    sweep(f"--loss erm --trials 1 {flags}")
    after_one_trial = len(GRAPHS)
    sweep(f"--loss erm sd --trials 2 {flags}", "more")
    assert 0 < after_one_trial == len(GRAPHS)
