"""Drives a server with the official Python client: client.py MODE CALLS PROGRAM ARGS…"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, types

mode, calls, command, *args = sys.argv[1:]
seen = {"asked": [], "progress": 0, "results": []}


async def elicit(_, params):
    seen["asked"].append(params.message)
    if params.message.startswith("toprope:"):
        return types.ElicitResult(action="accept", content={"approve": True})
    return types.ElicitResult(action="decline")


async def progress(*_):
    seen["progress"] += 1


async def main():
    server = StdioServerParameters(command=command, args=args, env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=elicit) as client:
        seen["version"] = client.protocol_version
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        for name, given in json.loads(calls):
            if name == "resources/read":
                text = (await client.read_resource(given["uri"])).contents[0].text
            elif name == "prompts/get":
                text = (await client.get_prompt(given["name"])).messages[0].content.text
            else:
                result = await client.call_tool(name, given, progress_callback=progress)
                text = "error: " * result.is_error + "\n".join(getattr(block, "text", block.type) for block in result.content)
            seen["results"].append(text)
    print(json.dumps(seen))


asyncio.run(main())
