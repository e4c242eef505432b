"""Settings and figures of three public Chaiverse submissions (2024-2025), as expected values."""

from typing import NamedTuple


class Published(NamedTuple):
    repo: str
    group: str
    parameters: int
    size: str
    spec: dict
    seconds: list
    percentiles: list
    mean: float


RECORDS = [
    Published(
        repo="ChaiML/1113-quang-ir-cld-freev2-rm-fs06-dporm_freev22rm_0164642ep_1e5cs",
        group="ChaiML/1113-quang-ir-cld",
        parameters=24096691200,
        size="24B",
        spec={
            "generation_params": {
                "temperature": 1.0,
                "top_p": 1.0,
                "min_p": 0.0,
                "top_k": 80,
                "presence_penalty": 0.0,
                "frequency_penalty": 0.0,
                "stopping_words": ["####", "</s>", "\n", "You:"],
                "max_input_tokens": 2048,
                "best_of": 8,
                "max_output_tokens": 64,
            },
            "formatter": {
                "memory_template": "{bot_name}'s persona: {memory}",
                "prompt_template": "",
                "bot_template": "{bot_name}: {message}\n",
                "user_template": "You: {message}\n",
                "response_template": "####\n{bot_name}:",
                "truncate_by_message": True,
            },
        },
        seconds=[2.3443568, 2.1419687, 2.4664893, 2.2792177, 2.1570609],
        percentiles=[2.145, 2.148, 2.154, 2.1815, 2.2304, 2.2792, 2.3053, 2.3313, 2.3688, 2.4176, 2.4421, 2.4616],
        mean=2.2778,
    ),
    Published(
        repo="ChaiML/icld-v1-dpo_cosine",
        group="ChaiML/icld-v1-dpo_cosin",
        parameters=24096691200,
        size="24B",
        spec={
            "generation_params": {
                "temperature": 1.0,
                "top_p": 1.0,
                "min_p": 0.0,
                "top_k": 80,
                "presence_penalty": 0.0,
                "frequency_penalty": 0.0,
                "stopping_words": ["User:", "You:", "</s>", "\n"],
                "max_input_tokens": 2048,
                "best_of": 8,
                "max_output_tokens": 64,
            },
            "formatter": {
                "memory_template": "{bot_name}'s Persona: {memory}\n####\n",
                "prompt_template": "",
                "bot_template": "{bot_name}: {message}\n",
                "user_template": "{user_name}: {message}\n",
                "response_template": "{bot_name}:",
                "truncate_by_message": True,
            },
        },
        seconds=[2.1348975, 1.9644492, 1.8192608, 2.0939612, 1.8962114],
        percentiles=[1.8347, 1.85, 1.8808, 1.9099, 1.9372, 1.9644, 2.0163, 2.0681, 2.1021, 2.1185, 2.1267, 2.1333],
        mean=1.9818,
    ),
    Published(
        repo="ChaiML/weight_merge_ties_0930",
        group="ChaiML/weight_merge_ties",
        parameters=12772070400,
        size="13B",
        spec={
            "generation_params": {
                "temperature": 1.0,
                "top_p": 1.0,
                "min_p": 0.0,
                "top_k": 40,
                "presence_penalty": 0.0,
                "frequency_penalty": 0.0,
                "stopping_words": ["\n", "<|eot_id|>", "<|end_of_text|>", "You:"],
                "max_input_tokens": 1024,
                "best_of": 8,
                "max_output_tokens": 64,
            },
            "formatter": {
                "memory_template": "",
                "prompt_template": "",
                "bot_template": "{bot_name}: {message}\n",
                "user_template": "{user_name}: {message}\n",
                "response_template": "### Response:\n{bot_name}:",
                "truncate_by_message": False,
            },
        },
        seconds=[2.0013959, 1.6144121, 1.8484676, 1.9839275, 1.5538139],
        percentiles=[1.5659, 1.5781, 1.6023, 1.6612, 1.7548, 1.8485, 1.9027, 1.9568, 1.9874, 1.9944, 1.9979, 2.0007],
        mean=1.8004,
    ),
]
