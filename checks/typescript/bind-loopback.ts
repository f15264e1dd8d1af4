// For `node --import`. Makes every HTTP server bind to a free loopback port instead of all
// interfaces, and print its URL to stderr as the other servers of these checks do.
import { Server } from "node:http";
import type { AddressInfo } from "node:net";

const listen = Server.prototype.listen;

Server.prototype.listen = function (this: Server): Server {
  this.once("listening", () => {
    console.error(`http://127.0.0.1:${(this.address() as AddressInfo).port}/mcp`);
  });
  return listen.call(this, { host: "127.0.0.1", port: 0 });
};
