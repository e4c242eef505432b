# Four arms for seven rounds on the demo model: greenroom panel run examples/panel-small.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
objectives: [coherence, brevity]
chains: [ks, nbs, simpo, htmnpo_coherence]
rounds: 7

# With no `prompts` file, Greenroom's own role-play openings are used.
held_out_share: 0.25
held_out_samples: 1
prompts_per_round: 14
# One sentence a reply: a hundred pairs can teach how to begin, but not much more.
generation_params: {best_of: 4, max_output_tokens: 16, stopping_words: [".", "!", "?"]}
training: {batch_size: 2, learning_rate: 0.0008}
