"""OpenVINO GenAI as a peer, in an environment of its own. Each input line is prompts; the answer is the tokens made."""

import json
import sys

import numpy as np
import openvino
import openvino_genai as genai

model, replies, tokens, top_k, properties = sys.argv[1], *map(json.loads, sys.argv[2:6])
scheduler = genai.SchedulerConfig()
scheduler.cache_size, scheduler.max_num_batched_tokens = 2, properties.pop("max_num_batched_tokens", 256)
pipeline = genai.LLMPipeline(model, "CPU", scheduler_config=scheduler, **properties)
config = genai.GenerationConfig(
    do_sample=True, top_k=top_k, num_return_sequences=replies, max_new_tokens=tokens, ignore_eos=True
)
for line in sys.stdin:
    result = pipeline.generate(openvino.Tensor(np.array(json.loads(line), np.int64)), config)
    print("tokens", sum(map(len, result.tokens)), flush=True)
