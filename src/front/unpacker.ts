import zlib from 'node:zlib';

/** Gives the plain bytes that each piece of a body completes. It rejects on damage. */
export type Unpack = (piece: Buffer) => Promise<Buffer> | Buffer;

export function isPacked(contentEncoding: string | undefined): boolean {
  return (contentEncoding?.trim().toLowerCase() || 'identity') !== 'identity';
}

export function canUnpack(contentEncoding: string | undefined): boolean {
  return !isPacked(contentEncoding) || /^\s*(br|(x-)?gzip|deflate)\s*$/i.test(contentEncoding ?? '');
}

/** `accept` is asked for each stretch of output, with the length of all that the present piece has given. */
export function unpacker(
  contentEncoding: string | undefined,
  accept: (bytes: number, bytesOfPiece: number) => boolean,
): Unpack {
  if (!isPacked(contentEncoding)) return (piece) => piece;
  const stream = /br/i.test(contentEncoding ?? '') ? zlib.createBrotliDecompress() : zlib.createUnzip();
  let output: Buffer[] = [];
  let bytesOfPiece = 0;
  let fail: (error: unknown) => void;
  stream.on('error', (error) => fail(error));
  stream.on('data', (plain: Buffer) => {
    bytesOfPiece += plain.length;
    if (accept(plain.length, bytesOfPiece)) output.push(plain);
    else stream.destroy(new Error('it passes limits.body'));
  });
  return (piece) =>
    new Promise((resolve, reject) => {
      fail = reject;
      bytesOfPiece = 0;
      // Output can trail the write's callback by a tick.
      stream.write(piece, (error) => {
        if (error) return void reject(stream.errored ?? error);
        setImmediate(() => {
          resolve(Buffer.concat(output));
          output = [];
        });
      });
    });
}
