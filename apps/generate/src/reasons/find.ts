import { relative } from 'node:path';
import ts from 'typescript';

/** What the code does with a reason, where that can be read off the place that names it. */
export type Use = 'pending' | 'blockedBy' | 'Problem' | 'normal' | 'warning';

/** One place where a reason comes from. */
export interface Finding {
  /** The file from the project's root, and the line. */
  at: string;
  /** The reason; the Kubernetes type from which it is copied; or the text of an expression that cannot be followed. */
  value: string;
  is: 'reason' | 'passedOn' | 'unknown';
  use?: Use;
  /** The condition's type, or `Event`. */
  on?: string;
}

type Context = Pick<Finding, 'use' | 'on'>;
type Call = ts.CallExpression | ts.NewExpression;

/**
 * Finds every reason that the files can set. A reason reaches a condition or an Event only as the `reason` of a
 * `Problem`, or of an object that also has a `message`. From each of those, the value is followed back through
 * variables, parameters and return values until its type is a literal.
 */
export function findReasons(program: ts.Program, root: string, files: readonly ts.SourceFile[]): Finding[] {
  return new Finder(program.getTypeChecker(), root, files).run();
}

class Finder {
  private readonly findings: Finding[] = [];
  private readonly followed = new Set<ts.Node>();
  /** The parents of each identifier `reason`. */
  private readonly nodes: ts.Node[] = [];
  private readonly callsByName = new Map<string, Call[]>();

  constructor(
    private readonly checker: ts.TypeChecker,
    private readonly root: string,
    private readonly files: readonly ts.SourceFile[],
  ) {}

  run(): Finding[] {
    const visit = (node: ts.Node): void => {
      if (ts.isCallExpression(node) || ts.isNewExpression(node)) {
        const name = ts.isNewExpression(node) ? 'new' : calleeOf(node);
        this.callsByName.set(name, [...(this.callsByName.get(name) ?? []), node]);
      }
      if (ts.isIdentifier(node) && node.text === 'reason') this.nodes.push(node.parent);
      ts.forEachChild(node, visit);
    };
    this.files.forEach(visit);
    for (const node of this.nodes) this.start(node);
    return this.findings;
  }

  private start(node: ts.Node): void {
    if (ts.isParameter(node) && ts.isParameterPropertyDeclaration(node, node.parent))
      this.followParameter(node, { use: 'Problem' });
    else if (ts.isPropertyAccessExpression(node) && ts.isBinaryExpression(node.parent)) {
      const { left, operatorToken, right } = node.parent;
      if (left === node && operatorToken.kind === ts.SyntaxKind.EqualsToken) this.follow(right, {});
    } else if (ts.isPropertyAssignment(node) || ts.isShorthandPropertyAssignment(node)) {
      const value = ts.isPropertyAssignment(node) ? node.initializer : node.name;
      if (node.name.getText() === 'reason' && this.isCause(node.parent, value))
        this.follow(value, this.contextOfObject(node.parent));
    }
  }

  /** Not a schema, a metric's labels, an error of the API server, or an entry of a catalogue. */
  private isCause(object: ts.ObjectLiteralExpression, value: ts.Expression): boolean {
    const { checker } = this;
    const isText = checker.isTypeAssignableTo(
      checker.getNonNullableType(checker.getTypeAtLocation(value)),
      checker.getStringType(),
    );
    const isApiError = ts.isNewExpression(object.parent) && calleeOf(object.parent) === 'ApiError';
    return isText && !isApiError && checker.getTypeAtLocation(object).getProperty('message') !== undefined;
  }

  private follow(node: ts.Expression, context: Context): void {
    for (const each of alternativesOf(node)) this.followOne(each, context);
  }

  private followOne(node: ts.Expression, context: Context): void {
    const literals = this.literalsOf(node);
    if (literals) {
      for (const value of literals) if (value) this.add(node, 'reason', value, context);
    } else if (ts.isPropertyAccessExpression(node) && node.name.text === 'reason') {
      this.followCopy(node, this.checker.getTypeAtLocation(node.expression));
    } else if (ts.isElementAccessExpression(node)) {
      this.follow(node.expression, context);
    } else if (ts.isObjectLiteralExpression(node) && node.properties.every(ts.isPropertyAssignment)) {
      // A table in which the reason is looked up.
      for (const { initializer } of node.properties) this.follow(initializer, context);
    } else if (!this.followDeclaration(this.declarationOf(node), context)) {
      this.add(node, 'unknown', node.getText(), context);
    }
  }

  /** Returns whether it is a declaration whose values can be told. */
  private followDeclaration(declaration: ts.Node | undefined, context: Context): boolean {
    if (!declaration) return false;
    if (ts.isParameter(declaration)) return this.followParameter(declaration, context);
    if (ts.isBindingElement(declaration)) {
      if ((declaration.propertyName ?? declaration.name).getText() !== 'reason') return false;
      if (declaration.initializer) this.follow(declaration.initializer, context);
      this.followCopy(declaration, this.checker.getTypeAtLocation(declaration.parent));
    } else if (ts.isVariableDeclaration(declaration)) {
      if (!declaration.initializer || !(declaration.parent.flags & ts.NodeFlags.Const)) return false;
      this.follow(declaration.initializer, context);
    } else if (ts.isFunctionDeclaration(declaration) && declaration.body) {
      if (this.isNew(declaration)) for (const each of returnsOf(declaration.body)) this.follow(each, context);
    } else return false;
    return true;
  }

  private followParameter(parameter: ts.ParameterDeclaration, context: Context): boolean {
    const { parent: callee } = parameter;
    const name = nameOf(callee);
    // The arguments of a callback come from a library.
    if (name === undefined) return false;
    if (!this.isNew(parameter)) return true;
    if (parameter.initializer) this.follow(parameter.initializer, context);
    for (const call of this.callsByName.get(name) ?? []) {
      const argument = call.arguments?.[callee.parameters.indexOf(parameter)];
      if (argument && this.checker.getResolvedSignature(call)?.declaration === callee)
        this.follow(argument, this.contextOfCall(call) ?? context);
    }
    return true;
  }

  /** Where Tutti's own objects get their `reason` is found anyway. Only one of Kubernetes' is news. */
  private followCopy(node: ts.Node, source: ts.Type): void {
    const holders = (source.isUnion() ? source.types : [source])
      .flatMap((type) => type.getProperty('reason') ?? [])
      // The wire types are mapped from client-node's.
      .flatMap((property) => this.checker.getRootSymbols(property))
      .flatMap(({ declarations = [] }) => declarations)
      .filter((declaration) => declaration.getSourceFile().isDeclarationFile)
      .map(({ parent }) => (ts.isClassLike(parent) ? parent.name?.text : undefined) ?? 'a library');
    for (const holder of new Set(holders)) this.add(node, 'passedOn', holder, {});
  }

  /** The strings that the expression can be, if its type lists them. */
  private literalsOf(node: ts.Expression): string[] | undefined {
    if (ts.isTemplateExpression(node)) {
      let texts = [node.head.text];
      for (const { expression, literal } of node.templateSpans) {
        const parts = this.literalsOf(expression);
        if (!parts) return undefined;
        texts = texts.flatMap((text) => parts.map((part) => text + part + literal.text));
      }
      return texts;
    }
    const type = this.checker.getNonNullableType(this.checker.getTypeAtLocation(node));
    if (type.flags & ts.TypeFlags.Never) return [];
    const types = type.isUnion() ? type.types : [type];
    return types.every((each) => each.isStringLiteral()) ? types.map(({ value }) => value) : undefined;
  }

  private declarationOf(node: ts.Expression): ts.Node | undefined {
    const { checker } = this;
    if (ts.isCallExpression(node)) return checker.getResolvedSignature(node)?.declaration;
    const symbol = ts.isShorthandPropertyAssignment(node.parent)
      ? checker.getShorthandAssignmentValueSymbol(node.parent)
      : checker.getSymbolAtLocation(node);
    return symbol?.valueDeclaration;
  }

  private contextOfObject(object: ts.ObjectLiteralExpression): Context {
    const ofCall = ts.isCallExpression(object.parent) ? this.contextOfCall(object.parent) : undefined;
    if (ofCall) return ofCall;
    const type = object.properties.find(({ name }) => name?.getText() === 'type');
    return { on: type && ts.isPropertyAssignment(type) ? this.onlyLiteralOf(type.initializer) : undefined };
  }

  private contextOfCall(call: Call): Context | undefined {
    const use = calleeOf(call);
    if (use === 'normal' || use === 'warning') return { use, on: 'Event' };
    if (use !== 'pending' && use !== 'blockedBy') return undefined;
    const type = call.arguments?.[use === 'pending' ? 2 : 1];
    return { use, on: type ? this.onlyLiteralOf(type) : 'Ready' };
  }

  private onlyLiteralOf(node: ts.Expression): string | undefined {
    const literals = this.literalsOf(node);
    return literals?.length === 1 ? literals[0] : undefined;
  }

  private isNew(node: ts.Node): boolean {
    return !this.followed.has(node) && Boolean(this.followed.add(node));
  }

  private add(node: ts.Node, is: Finding['is'], value: string, context: Context): void {
    const file = node.getSourceFile();
    const { line } = file.getLineAndCharacterOfPosition(node.getStart());
    this.findings.push({ at: `${relative(this.root, file.fileName)}:${line + 1}`, is, value, ...context });
  }
}

function calleeOf({ expression }: Call): string {
  return (ts.isPropertyAccessExpression(expression) ? expression.name : expression).getText();
}

/** The name under which calls of the function are filed. A class may be constructed under any. */
function nameOf(callee: ts.SignatureDeclaration): string | undefined {
  if (ts.isConstructorDeclaration(callee)) return 'new';
  return (
    callee.name ?? (ts.isVariableDeclaration(callee.parent) ? callee.parent.name : undefined)
  )?.getText();
}

/** The branches of `?:`, `??` and `||`. */
function alternativesOf(node: ts.Expression): ts.Expression[] {
  if (ts.isParenthesizedExpression(node)) return alternativesOf(node.expression);
  if (ts.isConditionalExpression(node)) return [node.whenTrue, node.whenFalse].flatMap(alternativesOf);
  const isChoice = ts.isBinaryExpression(node) && ['??', '||'].includes(node.operatorToken.getText());
  return isChoice ? [node.left, node.right].flatMap(alternativesOf) : [node];
}

function returnsOf(node: ts.Node): ts.Expression[] {
  if (ts.isReturnStatement(node)) return node.expression ? [node.expression] : [];
  return ts.isFunctionLike(node) ? [] : node.getChildren().flatMap(returnsOf);
}
