"""Building blocks for asyncio code: tasks, locks, retries, batching and periodic loops."""
