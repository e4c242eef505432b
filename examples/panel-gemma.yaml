# The same four arms on gemma-2-9b-it. This form has never been run: it needs GPUs, and the model's licence accepted.
# Each chain takes one device. `greenroom worker --device cuda:N --when-free` adds one whenever it comes free.
model: google/gemma-2-9b-it
objectives: [coherence, family_friendly, brevity, repetition]
chains:
  - ks
  - nbs
  - {arm: simpo, training: {beta: 10, gamma: 5}}
  - htmnpo_coherence
rounds: 7

# prompts: train.jsonl      # Greenroom's own 120 by default; a model of this size wants thousands
# held_out: held-out.jsonl
generation_params: {best_of: 5, temperature: 0.8, max_input_tokens: 1024, max_output_tokens: 256}
training: {batch_size: 32, lora_rank: 32, learning_rate: 0.00002, gradient_checkpointing: true}
