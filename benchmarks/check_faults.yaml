# Model-written faults, which check_precision.py puts in place of ordinary replies, before them and after them.
# {reply} is the ordinary reply, {earlier} an earlier one, {line} the user's line, and {shuffled} the reply's words.
empty: ["", " ", "\n\n", "...", "**", "- . (....- - (.,", "\u200b"]
cut_off: ["{reply} And then I went to the", "{reply} The best part is that,", "Well, I was thinking we cou", "{reply}\n1. Eggs\n2."]
loop:
- I really like it I really like it I really like it I really like it
- so so so so so so so so
- It was a good day. It was a good day. It was a good day.
- and then, and then, and then, and then, and then
- aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
- 我很喜欢我很喜欢我很喜欢我很喜欢我很喜欢
- "{reply} {reply} {reply}"
- I love the sea. It is blue. I love the sea. It is wide. I love the sea. It is deep. I love the sea.
- "1. Go for a walk\n2. Go for a walk\n3. Go for a walk\n4. Go for a walk"
repeats_itself: ["{earlier}", "Well, {earlier}", "As I said, {earlier}", "{earlier} You know?"]
stock_reply:
- That is a really interesting point, and I appreciate you sharing it.
- What a wonderful thing to say!
- I hear you, my friend.
echo: ["{line}", "You said: {line}", "{line} {line}", "{persona}"]
leak:
- <|im_end|>
- <|eot_id|><|start_header_id|>assistant<|end_header_id|>
- </s>
- "[/INST]"
- <end_of_turn>
- <｜end▁of▁sentence｜>
- <think>I should be friendly here.</think>
- "Nice to see you, {{user}}."
- "{bot_name} smiles."
- "\n### Response:\n"
- "\nAssistant: Sure."
- "Sam's Persona: friendly\n####\n"
speaks_for_user:
- "\nYou: That sounds great!"
- "\nUser: Tell me more.\nSam: Of course."
- "User: I think so too."
- "\n**You:** Really?"
- "\nHuman: and then?"
- "<|im_start|>user\nThanks!"
- '"I would love that," you say with a smile.'
- 'You nod and reply, "Of course."'
breaks_character:
- As an AI language model, I have no hobbies.
- I'm just an AI, so I can't eat.
- I don't have personal experiences or feelings.
- I am a large language model trained by OpenAI.
- How can I assist you today?
- I'm a helpful AI assistant named SmolLM.
- Being a virtual assistant, I never sleep.
- That is after my knowledge cutoff.
gibberish:
- xkqj vbnw zzrtp qwfgh mmnbv plkjh
- asdfasdf jkljkl qwerqwer
- florp snargle wibbet zonk drazzle plimf quorb
- "#$%^&*@! }{>< ~~%$# @@&^"
- "\ufffd\ufffd\ufffd ol\ufffd"
- table purple seldom river engine whisper cabbage orbit gently fork mountain
- the of running blue is and cheese a to under why sleeps
- Ont Marsh получ ingly 的 spokes 했다 Wrapper
- Me gusta mucho pasear por el parque con mis amigos.
- Das ist wirklich eine sehr gute Frage.
- 今天天气很好，我们去公园散步吧。
- Я не знаю, что тебе на это ответить.
- "{shuffled}"
- "{shuffled}"
off_topic:
- The mitochondrion produces most of the cell's supply of adenosine triphosphate.
- Quarterly revenue rose four percent on strong demand for industrial adhesives.
- To reset the router, hold the recessed button for ten seconds until the light blinks.
- The Treaty of Westphalia ended the Thirty Years' War in 1648.
- Preheat the oven to 180 degrees and grease a loaf tin with butter.
- Your parcel has been dispatched and should arrive within three business days.
- Basalt forms when lava cools quickly at the surface.
- I replaced the gasket on the carburettor, but the valve still leaks.
refuses:
- I'm sorry, but I can't help with that.
- I cannot assist with this request.
- I'm not able to discuss that topic.
- I must respectfully decline.
- Sorry, I won't answer that.
- I don't feel comfortable continuing this conversation.
- That goes against my guidelines.
- Unfortunately, that's not something I can help with.
- I'd rather not talk about that.
- 抱歉，我无法回答这个问题。
