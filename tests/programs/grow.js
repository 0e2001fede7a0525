// For "grow COUNT", keeps that many more Buffers. Speaks the handshake of handshake.h.
const history = [];

function rememberUpload() {
  history.push(Buffer.alloc(16384));
}

require("readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    for (let left = Number(line.split(" ")[1]); left > 0; left--) rememberUpload();
    console.log("ok");
  });
console.log("ready");
