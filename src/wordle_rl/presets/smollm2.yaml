# A real LLM on a CPU. It learns to play legal games; a few minutes of training do not teach it to deduce.
model: HuggingFaceTB/SmolLM2-135M-Instruct
use_cpu: true
warmup: {teacher: consistent, steps: 25, games: 4, learning_rate: 3.0e-4}
steps: 3
groups: 2
group_size: 4
micro_batch: 4
learning_rate: 1.0e-5
eval_games: 20
eval_steps: 0             # three steps make no curve
save_steps: 1
