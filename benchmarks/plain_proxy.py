"""The proxy that aiohttp's manual leads to: `python plain_proxy.py PORT UPSTREAM_PORT`."""

import asyncio
import sys

from aiohttp import ClientSession, web


async def serve(port: int, upstream: int) -> None:
    async with ClientSession(f"http://127.0.0.1:{upstream}", auto_decompress=False) as session:

        async def forward(request: web.Request) -> web.Response:
            body = await request.read() or None
            async with session.request(request.method, request.rel_url, headers=request.headers, data=body) as answer:
                return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

        application = web.Application()
        application.router.add_route("*", "/{path:.*}", forward)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2])))
